#include "batching/payloads/engine.h"

#include <algorithm>

#include "batching/calls/client/held_pipeline.h"
#include "batching/common/stats/json_writer.h"
#include "batching/common/system/readable.h"
#include "batching/payloads/key_order.h"
#include "batching/payloads/lane.h"
#include "batching/payloads/refusal.h"

namespace gpussl::payloads {

Engine::Engine(Options options, Openers openers)
    : options_(std::move(options)),
      openers_(std::move(openers)),
      queue_(options_.cpu_threads, counters_),
      halt_at_exit_(queue_) {}

const Devices& Engine::StartDevices() {
  if (const Devices* const started = started_) return *started;
  const std::lock_guard lock(starting_);
  if (started_ != nullptr) return *devices_;
  devices_.emplace(options_, openers_);
  queue_.AddLanes(devices_->MakeLaneGroups(options_.deadline), ServeLane);
  buffers_.Use(devices_->first());
  started_ = &*devices_;
  return *devices_;
}

void Engine::StartDevicesIfTheyHold(const void* buffer, size_t size) {
  if (started_ == nullptr && size != 0 && !CpuCanRead(buffer)) StartDevices();
}

std::shared_ptr<HeldPipeline> Engine::Daemon() {
  const std::lock_guard lock(connecting_);
  if (!daemon_) daemon_ = std::make_shared<HeldPipeline>(options_.daemon);
  return daemon_;
}

uint32_t Engine::AddKey(std::shared_ptr<EngineKey> key) {
  if (key->family() == kHeldFamily) key->UseThrough(Daemon(), options_.offload);
  if (key->family() < kDeviceFamilies) StartDevices();
  return keys_.Add(std::move(key));
}

void* Engine::Allocate(bulk::Memory kind, size_t size) {
  StartDevices();
  return buffers_.Allocate(kind, size);
}

void Engine::Copy(void* to, const void* from, size_t size) {
  StartDevicesIfTheyHold(to, size);
  StartDevicesIfTheyHold(from, size);
  buffers_.Copy(to, from, size);
}

Survey Engine::Check(const gpussl_payload& payload) {
  if (const Devices* const started = started_) {
    return CheckPayload(payload, keys_, started->speeds(), queue_);
  }
  Survey survey = CheckPayload(payload, keys_, Speeds(), queue_);
  if (!survey.HasWorkForDevices()) return survey;
  // The costs depend on the speeds, which are known only now.
  return CheckPayload(payload, keys_, StartDevices().speeds(), queue_);
}

std::shared_ptr<Completion> Engine::Submit(const gpussl_payload& payload) {
  Survey survey = Check(payload);
  StartDevicesIfTheyHold(payload.input, payload.input_size);
  StartDevicesIfTheyHold(payload.output, payload.output_size);
  const bulk::Places places = {buffers_.KindOf(payload.input, payload.input_size),
                               buffers_.KindOf(payload.output, payload.output_size)};
  if (buffers_.KindOf(payload.keys, payload.keys_size) == bulk::Memory::kDevice) {
    throw Refusal("the key buffer must be in host memory");
  }
  const auto submission = std::make_shared<Submission>(
      payload, places, survey.costs, std::move(survey.keys), OrderByKey(payload, survey), buffers_);
  std::fill_n(payload.results, payload.count, gpussl_result{0, kUnfinished});
  // The slowest messages are those of private keys, so they go first.
  for (Family family = kFamilies; family-- > 0;) {
    const uint64_t weight = survey.costs[family].weight;
    if (weight == 0) continue;
    Route({.submission = submission, .family = family, .end = payload.count, .weight = weight});
  }
  return submission->completion;
}

void Engine::Route(Slice all) {
  const auto threads = static_cast<size_t>(options_.cpu_threads);
  const Division cpu_alone = {.devices = false, .cpu_threads = threads};
  if (all.family >= kDeviceFamilies) {
    queue_.Push(std::move(all), cpu_alone, CpuReason::kNoKernel);
    return;
  }
  const Devices& devices = StartDevices();
  Division division = {.devices = true, .cpu_threads = 0};
  CpuReason why_cpu = CpuReason::kShared;
  if (devices.count() == 0) {
    division = cpu_alone;
    why_cpu = options_.offload == Offload::kNever ? CpuReason::kNever : CpuReason::kNoDevice;
  } else if (options_.offload == Offload::kAuto &&
             !devices.NeededFor(*all.submission, all.family)) {
    const auto [input, output] = all.submission->places;
    const bool staged = input == bulk::Memory::kOrdinary || output == bulk::Memory::kOrdinary;
    const Host host = {.cores = cores_,
                       .cpu_threads = threads,
                       .devices = devices.count(),
                       .cpu_backlog = queue_.cpu_backlog()};
    division = Divide(all.submission->costs[all.family], staged, devices.speeds(), host);
    if (!division.devices) why_cpu = CpuReason::kCpuQuicker;
  }
  queue_.Push(std::move(all), division, why_cpu);
}

bool Engine::Close() {
  queue_.Close();
  const Devices* const devices = started_;
  if (devices == nullptr || !devices->IsAnyHung()) return true;
  devices->AbandonAll();
  keys_.ForgetAll();
  buffers_.WipeHostMemory();
  static std::atomic<const Engine*> hung = nullptr;  // So that they are not seen as leaks.
  next_hung_ = hung.exchange(this);
  return false;
}

bool Engine::has_device() const {
  const Devices* const devices = started_;
  return devices != nullptr && devices->count() != 0;
}

std::string Engine::Problem() {
  const Devices* const devices = started_;
  return devices != nullptr && !devices->problem().empty() ? devices->problem() : queue_.problem();
}

std::string Engine::StatsJson() {
  // A program may ask a new engine whether it has a GPU. Once there are keys, they have decided.
  if (!keys_.has_had_any()) StartDevices();
  const Devices none;
  const Devices* const started = started_;
  const Devices& devices = started != nullptr ? *started : none;
  JsonWriter json;
  WriteCounters(counters_, json);
  json.Add("device_name", devices.first() != nullptr ? devices.first()->name() : "");
  json.Add("problem", Problem());
  devices.WriteStats(json);
  return json.Finish();
}

}  // namespace gpussl::payloads
