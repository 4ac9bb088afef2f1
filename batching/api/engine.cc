#include "batching/api/engine.h"

#include <algorithm>

#include "batching/api/estimate.h"
#include "batching/api/refusal.h"
#include "batching/stats/json_writer.h"

namespace gpussl::api {
namespace {

// CUDA gives a process eight hardware queues. Lanes that shared one would wait for each other.
constexpr int kLanes = 8;
constexpr size_t kMostStaging = 4 << 20;

bulk::Shape ShapeFor(size_t pool_mib) {
  const size_t bytes = (pool_mib << 20) / kLanes / 2;
  return {kLanes, static_cast<uint32_t>(std::clamp<size_t>(bytes / 1024, 256, bulk::kMaxTasks)),
          bytes, std::min(bytes, kMostStaging)};
}

}  // namespace

Engine::Engine(const Options& options, const Opener& open)
    : offload_(options.offload),
      rsa_keys_({.devices = {options.device}, .socket = "", .deadline = options.deadline}),
      workers_(options.cpu_threads),
      cpu_(workers_, counters_) {
  try {
    if (offload_ != Offload::kNever) {
      device_path_.emplace([&] { return open(options.device, ShapeFor(options.pool_mib)); },
                           options.deadline, cpu_, counters_);
      device_ = device_path_->device();
    }
  } catch (const DeviceError& error) {
    problem_ = error.what();
  }
  buffers_.emplace(device_.get());
}

std::optional<CpuReason> Engine::WhyNoDevice() const {
  if (device_) return std::nullopt;
  return offload_ == Offload::kNever ? CpuReason::kNever : CpuReason::kNoDevice;
}

std::optional<CpuReason> Engine::WhyCpu(const Job& job, const Survey& survey) {
  if (!device_ || offload_ == Offload::kAlways || !job.on_host()) return WhyNoDevice();
  const Contenders both = {device_->kib_latency(), device_->width(), workers_.most(),
                           workers_.waiting()};
  return CpuIsQuicker(survey, job.places, both) ? std::optional(CpuReason::kCpuQuicker)
                                                : std::nullopt;
}

std::shared_ptr<Completion> Engine::Submit(const gpussl_payload& payload) {
  Survey survey = CheckPayload(payload, rsa_keys_);
  const bulk::Places places = {buffers_->KindOf(payload.input, payload.input_size),
                               buffers_->KindOf(payload.output, payload.output_size)};
  if (buffers_->KindOf(payload.keys, payload.keys_size) == bulk::Memory::kDevice) {
    throw Refusal("the key buffer must be in host memory");
  }
  auto job = std::make_shared<Job>(payload, places, std::move(survey.rsa_keys));
  std::shared_ptr<Completion> completion = job->completion;

  // A message that is dropped for want of memory keeps this status.
  std::fill_n(payload.results, payload.count, gpussl_result{0, GPUSSL_NO_RESOURCES});
  try {
    if (survey.rsa_messages != 0) {
      // A GPU is about as quick as a core even for one operation. The emulator never is.
      const bool slow = device_ && offload_ == Offload::kAuto && device_->width() == 1;
      RsaPath(workers_, *buffers_, counters_)
          .Take(job, survey.rsa_messages, slow ? CpuReason::kCpuQuicker : WhyNoDevice());
    }
    if (survey.bulk_messages == 0) return completion;
    const std::optional<CpuReason> why_cpu = WhyCpu(*job, survey);
    why_cpu ? cpu_.Take(std::move(job), 0, *why_cpu) : device_path_->Take(std::move(job));
  } catch (const std::bad_alloc&) {
    // Part of the payload may be running, so the caller must wait all the same.
  }
  return completion;
}

std::string Engine::StatsJson() {
  JsonWriter json;
  WriteCounters(counters_, json);
  json.Add("device_name", device_ ? device_->name() : "");
  json.Add("problem", device_ ? device_path_->problem() : problem_);
  json.Add("launches", device_ ? device_path_->launches() : 0);
  json.Add("key_schedules", device_ ? device_path_->key_schedules() : 0);
  return json.Finish();
}

}  // namespace gpussl::api
