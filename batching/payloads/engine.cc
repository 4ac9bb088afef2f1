#include "batching/payloads/engine.h"

#include <algorithm>
#include <future>

#include "batching/common/stats/json_writer.h"
#include "batching/common/system/guest.h"
#include "batching/payloads/refusal.h"
#include "batching/payloads/validation.h"

namespace gpussl::payloads {
namespace {

// CUDA gives a process eight hardware queues. Streams that shared one would wait for each other.
constexpr int kBulkStreams = 8;
constexpr size_t kMostStaging = 16 << 20;

bulk::Capacity CapacityFor(size_t pool_mib) {
  const size_t bytes = (pool_mib << 20) / kBulkStreams / 2;
  return {kBulkStreams,
          static_cast<uint32_t>(std::clamp<size_t>(bytes / 1024, 256, bulk::kMaxTasks)), bytes,
          std::min(bytes, kMostStaging)};
}

// The queues of this process. A forked child has none of its parent's threads, and may find the
// mutex taken, so it starts anew.
struct Queues {
  const pid_t process = getpid();
  const Queues* inherited;  // So that it is not seen as a leak.
  std::mutex mutex;
  std::vector<Queue*> all;
};
std::atomic<Queues*> queues = nullptr;

void HaltAll() {
  const Guest guest;
  Queues* const own = queues;
  if (own == nullptr || own->process != getpid()) return;
  const std::lock_guard lock(own->mutex);
  for (Queue* queue : own->all) queue->Halt();
}

// The threads must rest before OpenSSL and CUDA clean up. Exit handlers run in reverse, so ours is
// added again after the first time of each step that may add others.
enum class Step : uint8_t { kOpenSsl, kBulkDevice, kRsaDevice };
template <Step kStep>
void HaltBeforeCleanup() {
  [[maybe_unused]] static const bool kAdded =
      std::atexit(HaltAll) == 0 ? true : throw std::bad_alloc();
}

std::shared_ptr<void> HaltAtExit(Queue* queue) {
  // OpenSSL would do this, and add its handler, at the first fetch by one of the queue's threads.
  OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_CIPHERS | OPENSSL_INIT_ADD_ALL_DIGESTS, nullptr);
  HaltBeforeCleanup<Step::kOpenSsl>();
  if (Queues* seen = queues; seen == nullptr || seen->process != getpid()) {
    auto* const fresh = new Queues{.inherited = seen};
    if (!queues.compare_exchange_strong(seen, fresh)) delete fresh;
  }
  Queues* const own = queues;
  std::shared_ptr<void> entry(queue, [own](Queue* gone) {
    const std::lock_guard lock(own->mutex);
    std::erase(own->all, gone);
  });
  const std::lock_guard lock(own->mutex);
  own->all.push_back(queue);
  return entry;
}

}  // namespace

Engine::Engine(Options options, const BulkOpener& open_bulk, const RsaOpener& open_rsa)
    : options_(std::move(options)),
      queue_(options_.cpu_threads, counters_),
      at_exit_(HaltAtExit(&queue_)) {
  if (options_.offload == Offload::kNever) return;
  for (size_t i = 0; i < options_.hardware.devices.size(); ++i) {
    // The caller's thread keeps its own cores and its own current GPU.
    std::packaged_task<void()> open([&] { Open(options_.hardware.At(i), open_bulk, open_rsa); });
    std::future<void> opened = open.get_future();
    StartThread("gpussl-open", std::ref(open)).join();
    try {
      opened.get();
    } catch (const DeviceError& error) {
      problem_ = error.what();
    }
  }
}

void Engine::Open(const Placement& placement, const BulkOpener& open_bulk,
                  const RsaOpener& open_rsa) {
  const cpu_set_t near = MoveNear(placement.number, placement.cores);
  const std::shared_ptr bulk = open_bulk(placement.number, CapacityFor(options_.pool_mib));
  HaltBeforeCleanup<Step::kBulkDevice>();
  const size_t position = devices_.size();
  if (position == 0) {
    buffers_.Use(bulk);
    tuning_ = LoadTuning(placement.tuning_file, bulk->name());
    const BulkTuning& aes = tuning_.tuning.aes;
    if (aes.cpu_mb_per_s != 0) speeds_.core_ns = 1e3 / aes.cpu_mb_per_s;
    if (aes.device_mb_per_s != 0) speeds_.bus_ns = 1e3 / aes.device_mb_per_s;
    speeds_.thread_ns = static_cast<double>(bulk->kib_latency().count()) / 1024;
    speeds_.width = bulk->width();
  }
  const auto open_later = [open_rsa, number = placement.number] {
    std::unique_ptr<RsaDevice> device = open_rsa(number, RsaUse::kPayloads);
    HaltBeforeCleanup<Step::kRsaDevice>();
    return device;
  };
  Device& device = devices_.emplace_back(bulk);
  device.backends[kBulkFamily] = MakeBulkBackend(bulk);
  device.backends[kRsaFamily] = MakeRsaBackend(open_later, position, tuning_.tuning);
  for (const Family family : {kBulkFamily, kRsaFamily}) {
    queue_.AddTeam(*device.backends[family], family, position, near, options_.deadline);
  }
}

void Engine::Route(Slice all, const Cost& cost) {
  const auto threads = static_cast<size_t>(options_.cpu_threads);
  Division division = {true, 0};
  CpuReason why_cpu = CpuReason::kShared;
  if (devices_.empty()) {
    division = {false, threads};
    why_cpu = options_.offload == Offload::kNever ? CpuReason::kNever : CpuReason::kNoDevice;
  } else if (options_.offload == Offload::kAuto &&
             !devices_[0].backends[all.family]->NeedsDevice(*all.submission)) {
    const auto [input, output] = all.submission->places;
    const bool staged = input == bulk::Memory::kOrdinary || output == bulk::Memory::kOrdinary;
    const Host host = {cores_, threads, devices_.size(), queue_.cpu_backlog()};
    division = Divide(cost, staged, speeds_, host);
    if (!division.devices) why_cpu = CpuReason::kCpuQuicker;
  }
  queue_.Push(std::move(all), division, why_cpu);
}

std::shared_ptr<Completion> Engine::Submit(const gpussl_payload& payload) {
  Survey survey = CheckPayload(payload, rsa_keys_, speeds_, queue_);
  const bulk::Places places = {buffers_.KindOf(payload.input, payload.input_size),
                               buffers_.KindOf(payload.output, payload.output_size)};
  if (buffers_.KindOf(payload.keys, payload.keys_size) == bulk::Memory::kDevice) {
    throw Refusal("the key buffer must be in host memory");
  }
  const auto submission =
      std::make_shared<Submission>(payload, places, survey.costs[kRsaFamily].weight / kRsaWeight,
                                   std::move(survey.rsa_keys), buffers_);
  std::fill_n(payload.results, payload.count, gpussl_result{0, kUnfinished});
  for (const Family family : {kRsaFamily, kBulkFamily}) {
    const uint64_t weight = survey.costs[family].weight;
    if (weight != 0) Route({submission, family, 0, payload.count, weight}, survey.costs[family]);
  }
  return submission->completion;
}

bool Engine::Close() {
  queue_.Close();
  const auto is_hung = [](const Device& device) {
    return std::ranges::any_of(device.backends, [](auto& each) { return each->overdue != 0; });
  };
  if (std::ranges::none_of(devices_, is_hung)) return true;
  for (Device& device : devices_) ++device.backends[kRsaFamily]->overdue;
  rsa_keys_.ForgetAll();
  buffers_.WipeHostMemory();
  static std::atomic<const Engine*> hung = nullptr;  // So that they are not seen as leaks.
  next_hung_ = hung.exchange(this);
  return false;
}

std::string Engine::StatsJson() {
  const auto total = [this](Family family, Count Backend::*count) {
    uint64_t sum = 0;
    for (const Device& device : devices_) sum += (*device.backends[family].*count).get();
    return sum;
  };
  JsonWriter json;
  WriteCounters(counters_, json);
  json.Add("device_name", devices_.empty() ? "" : devices_[0].bulk->name());
  json.Add("problem", problem_.empty() ? queue_.problem() : problem_);
  json.Add("launches", total(kBulkFamily, &Backend::launches));
  json.Add("rsa_launches", total(kRsaFamily, &Backend::launches));
  json.Add("key_schedules", total(kBulkFamily, &Backend::key_schedules));
  json.Add("tuning", tuning_.source);
  json.Objects("devices", devices_, [&](const Device& device) {
    json.Add("name", device.bulk->name());
    json.Add("launches", device.backends[kBulkFamily]->launches.get());
  });
  return json.Finish();
}

}  // namespace gpussl::payloads
