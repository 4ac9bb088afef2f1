#include "batching/payloads/engine.h"

#include <algorithm>

#include "batching/common/devices/nearest.h"
#include "batching/common/stats/json_writer.h"
#include "batching/payloads/estimate.h"
#include "batching/payloads/refusal.h"

namespace gpussl::api {
namespace {

// CUDA gives a process eight hardware queues, for the lanes of a device's two threads. Lanes that
// shared one would wait for each other.
constexpr int kLanes = 4;
constexpr size_t kMostStaging = 4 << 20;
constexpr uint64_t kLeastWeightForAll = 16 << 20;  // A lighter payload takes one thread.

bulk::Capacity ShapeFor(size_t pool_mib) {
  const size_t bytes = (pool_mib << 20) / (size_t{2} * kLanes) / 2;
  return {kLanes, static_cast<uint32_t>(std::clamp<size_t>(bytes / 1024, 256, bulk::kMaxTasks)),
          bytes, std::min(bytes, kMostStaging)};
}

}  // namespace

Engine::Engine(const Options& options, const Opener& open, const RsaOpener& open_rsa)
    : offload_(options.offload),
      rsa_keys_({.hardware = options.hardware, .socket = "", .deadline = options.deadline}),
      cpu_(workers_, counters_),
      rsa_(workers_, buffers_, counters_),
      workers_(options.cpu_threads) {
  const auto open_bulk = [&](int number) { return open(number, ShapeFor(options.pool_mib)); };
  for (size_t i = 0; i < options.hardware.devices.size() && offload_ != Offload::kNever; ++i) {
    try {
      const Placement placement = options.hardware.At(i);
      devices_.emplace_back(open_bulk, placement, options.deadline, cpu_, counters_);
      seconds_.emplace_back(open_bulk, placement, options.deadline, cpu_, counters_);
      wide_.emplace_back(
          WidePath::Surroundings{open_rsa, options.deadline, rsa_, buffers_, counters_[kRsa]},
          placement, i);
    } catch (const DeviceError& error) {
      problem_ = error.what();
      if (devices_.size() > seconds_.size()) devices_.pop_back();
    }
  }
  if (devices_.empty()) return;
  buffers_.Use(devices_[0].device());
  tuning_ = LoadTuning(options.hardware.tuning_file, devices_[0].device()->name());
}

std::optional<CpuReason> Engine::WhyNoDevice() const {
  if (!devices_.empty()) return std::nullopt;
  return offload_ == Offload::kNever ? CpuReason::kNever : CpuReason::kNoDevice;
}

// Each device's threads need cores.
size_t Engine::assistants() const {
  const auto spare =
      static_cast<size_t>(std::max<ptrdiff_t>(CountProcessCores() - 2 * std::ssize(devices_), 1));
  return std::min(workers_.most(), spare);
}

void Engine::SubmitRsa(const std::shared_ptr<Work>& work, const RsaKeyMap& keys) {
  if (const std::optional<CpuReason> reason = WhyNoDevice()) return rsa_.Take(work, reason);
  // Untuned, it takes 64 operations to each multiprocessor for the wide plan to win.
  const int width = devices_[0].device()->width();
  uint32_t wide_from = tuning_.tuning.rsa[keys.begin()->second->on_device.size()].wide_from;
  if (wide_from == 0) wide_from = std::max(width / 2, 64);
  if (work->weight() < wide_from) {
    // A GPU is about as quick as a core even for one operation. The emulator never is.
    const bool slow = offload_ == Offload::kAuto && width == 1;
    return rsa_.Take(work, slow ? std::optional(CpuReason::kCpuQuicker) : std::nullopt);
  }
  work->SetDevices(static_cast<int>(wide_.size()));
  for (WidePath& path : wide_) path.Take(work);
  if (offload_ == Offload::kAuto) rsa_.Assist(work, assistants());
}

void Engine::SubmitBulk(const std::shared_ptr<Work>& work, const Job& job, const Survey& survey) {
  if (const std::optional<CpuReason> reason = WhyNoDevice()) return cpu_.Take(work, *reason);
  const bool heavy = work->weight() >= kLeastWeightForAll;
  std::vector<DevicePath*> usable;
  Nearest nearest;
  for (size_t i = 0; i < (job.on_host() ? devices_.size() : 1); ++i) {
    DevicePath& path = devices_[i];
    if (!path.IsUsable()) continue;
    nearest.Consider(usable.size(), IsOnOneOf(path.near_cores()), path.busy_lanes(), kLanes);
    usable.push_back(&path);
    if (heavy && seconds_[i].IsUsable()) usable.push_back(&seconds_[i]);
  }
  // A device that is not usable knows what to do with work, and why.
  if (usable.empty()) return devices_[0].Take(work, job.on_host());

  const BulkDevice& device = *usable[0]->device();
  const Contenders both = {device.kib_latency(), device.width(), workers_.most(),
                           workers_.waiting(), tuning_.tuning.aes};
  const Side side = offload_ == Offload::kAuto && job.on_host()
                        ? ChooseSide(survey, job.places, both)
                        : Side::kDevice;
  if (side == Side::kCpu) return cpu_.Take(work, CpuReason::kCpuQuicker);
  if (!heavy) usable = {usable[nearest.best().value()]};
  work->SetDevices(static_cast<int>(usable.size()));
  for (DevicePath* path : usable) path->Take(work, job.on_host());
  if (side == Side::kBoth) cpu_.Take(work, CpuReason::kShared, assistants());
}

std::shared_ptr<Completion> Engine::Submit(const gpussl_payload& payload) {
  Survey survey = CheckPayload(payload, rsa_keys_, workers_);
  const bulk::Places places = {buffers_.KindOf(payload.input, payload.input_size),
                               buffers_.KindOf(payload.output, payload.output_size)};
  if (buffers_.KindOf(payload.keys, payload.keys_size) == bulk::Memory::kDevice) {
    throw Refusal("the key buffer must be in host memory");
  }
  auto job = std::make_shared<Job>(payload, places, std::move(survey.rsa_keys));
  std::shared_ptr<Completion> completion = job->completion;

  std::fill_n(payload.results, payload.count, gpussl_result{0, kUnfinished});
  const auto work = [&](Kind kind, uint64_t weight) {
    return std::make_shared<Work>(Slice{job, 0, payload.count, weight}, kind);
  };
  try {
    if (survey.rsa_messages != 0) SubmitRsa(work(Kind::kRsa, survey.rsa_messages), job->rsa_keys);
    if (survey.bulk_messages != 0) SubmitBulk(work(Kind::kBulk, survey.bulk_weight), *job, survey);
  } catch (const std::bad_alloc&) {
    // Part of the payload may be running, so the caller must wait all the same.
  }
  return completion;
}

std::string Engine::StatsJson() {
  JsonWriter json;
  WriteCounters(counters_, json);
  std::string problem = problem_;
  uint64_t launches = 0;
  uint64_t key_schedules = 0;
  for (auto* paths : {&devices_, &seconds_}) {
    for (DevicePath& path : *paths) {
      if (problem.empty()) problem = path.problem();
      launches += path.launches();
      key_schedules += path.key_schedules();
    }
  }
  json.Add("device_name", devices_.empty() ? "" : devices_[0].device()->name());
  json.Add("problem", problem);
  json.Add("launches", launches);
  json.Add("key_schedules", key_schedules);
  json.Add("tuning", tuning_.source);
  auto second = seconds_.begin();
  json.Objects("devices", devices_, [&](const DevicePath& path) {
    json.Add("name", path.device()->name());
    json.Add("launches", path.launches() + second++->launches());
  });
  return json.Finish();
}

}  // namespace gpussl::api
