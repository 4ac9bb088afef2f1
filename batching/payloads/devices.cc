#include "batching/payloads/devices.h"

#include <algorithm>
#include <future>

#include "batching/common/stats/json_writer.h"
#include "batching/common/system/exit_delay.h"
#include "batching/payloads/at_exit.h"

namespace gpussl::payloads {
namespace {

// CUDA gives a process eight hardware queues. Streams that shared one would wait for each other.
constexpr int kBulkStreams = 8;
constexpr size_t kMostStaging = 16 << 20;

bulk::Capacity CapacityFor(size_t pool_mib) {
  const size_t bytes = (pool_mib << 20) / kBulkStreams / 2;
  const size_t tasks = std::clamp<size_t>(bytes / 1024, 256, bulk::kMaxTasks);
  return {.streams = kBulkStreams,
          .tasks = static_cast<uint32_t>(tasks),
          .device_bytes = bytes,
          .staging_bytes = std::min(bytes, kMostStaging),
          .pools_on_demand = true};
}

}  // namespace

Devices::Devices(const Options& options, const Openers& openers) {
  if (options.offload == Offload::kNever) return;
  for (size_t i = 0; i < options.hardware.devices.size(); ++i) {
    // The caller's thread keeps its own cores and its own current GPU.
    std::packaged_task<void()> open(
        [&] { Open(options.hardware.At(i), options.pool_mib, openers); });
    std::future<void> opened = open.get_future();
    StartThread("gpussl-open", std::ref(open)).join();
    try {
      opened.get();
    } catch (const DeviceError& error) {
      problem_ = error.what();
    }
  }
}

void Devices::Open(const Placement& placement, size_t pool_mib, const Openers& openers) {
  const ExitDelay delay;
  Device device = {.near_cores = MoveNear(placement.number, placement.cores)};
  device.bulk = openers.bulk(placement.number, CapacityFor(pool_mib));
  HaltBeforeCleanupOf(StartingStep::kBulkDevice);
  const size_t position = devices_.size();
  if (position == 0) {
    tuning_ = LoadTuning(placement.tuning_file, device.bulk->name());
    LearnSpeeds(*device.bulk);
  }
  device.backends.push_back(MakeBulkBackend(device.bulk));
  for (size_t i = 0; i < CountKernelFamilies(); ++i) {
    const auto open_later = [this, i, kernels = openers.kernels, number = placement.number] {
      PayloadKernel opened =
          OpenPayloadKernel(static_cast<int>(i), number, tuning_.tuning, kernels);
      HaltBeforeCleanupOf(StartingStep::kSigningDevice);
      return opened;
    };
    device.backends.push_back(MakeSigningBackend(open_later, kFirstKernelFamily + i, position));
  }
  devices_.push_back(std::move(device));
}

void Devices::LearnSpeeds(const BulkDevice& device) {
  const BulkTuning& aes = tuning_.tuning.aes;
  if (aes.cpu_mb_per_s != 0) speeds_.core_ns = 1e3 / aes.cpu_mb_per_s;
  if (aes.device_mb_per_s != 0) speeds_.bus_ns = 1e3 / aes.device_mb_per_s;
  speeds_.thread_ns = static_cast<double>(device.kib_latency().count()) / 1024;
  speeds_.width = device.width();
}

BulkDevice* Devices::first() const { return devices_.empty() ? nullptr : devices_[0].bulk.get(); }

bool Devices::NeededFor(const Submission& submission, Family family) const {
  return devices_.at(0).backends.at(family)->NeedsDevice(submission);
}

std::list<LaneGroup> Devices::MakeLaneGroups(Duration deadline) const {
  std::list<LaneGroup> groups;
  for (size_t position = 0; position < devices_.size(); ++position) {
    const Device& device = devices_[position];
    for (size_t family = 0; family < device.backends.size(); ++family) {
      groups.emplace_back(*device.backends[family], static_cast<Family>(family), position,
                          device.near_cores, deadline);
    }
  }
  return groups;
}

uint64_t Devices::Total(Family family, Count Backend::*count) const {
  uint64_t total = 0;
  for (const Device& device : devices_) total += (*device.backends[family].*count).get();
  return total;
}

void Devices::WriteStats(JsonWriter& json) const {
  json.Add("launches", Total(kBulkFamily, &Backend::launches));
  json.Add("rsa_launches", Total(kFirstKernelFamily, &Backend::launches));
  json.Add("key_schedules", Total(kBulkFamily, &Backend::key_schedules));
  json.Add("tuning", tuning_.source);
  json.Objects("devices", devices_, [&](const Device& device) {
    json.Add("name", device.bulk->name());
    json.Add("launches", device.backends[kBulkFamily]->launches.get());
  });
}

bool Devices::IsAnyHung() const {
  return std::ranges::any_of(devices_, [](const Device& device) {
    return std::ranges::any_of(device.backends, &Backend::is_stalled);
  });
}

void Devices::AbandonAll() const {
  for (const Device& device : devices_) {
    for (const std::unique_ptr<Backend>& backend : device.backends) backend->Abandon();
  }
}

}  // namespace gpussl::payloads
