// The devices that an engine drives itself.
#pragma once

#include <deque>
#include <list>
#include <string>

#include "batching/common/devices/open.h"
#include "batching/common/tuning/tuning_file.h"
#include "batching/payloads/lane_group.h"
#include "batching/payloads/options.h"

namespace gpussl::payloads {

// Tests open faulty devices through these.
struct Openers {
  std::function<std::unique_ptr<BulkDevice>(int number, const bulk::Capacity&)> bulk =
      OpenBulkDevice;
  KernelOpeners kernels;
};

// Any thread may use the methods.
class Devices {
 public:
  Devices() = default;
  // A device that fails to open is left out, and problem says why.
  Devices(const Options& options, const Openers& openers);

  [[nodiscard]] size_t count() const { return devices_.size(); }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] const Speeds& speeds() const { return speeds_; }
  // The first device holds the buffers that are on a device. It is null if there is none.
  [[nodiscard]] BulkDevice* first() const;
  // NeededFor says whether the CPU cannot do that family's messages of a payload.
  [[nodiscard]] bool NeededFor(const Submission& submission, Family family) const;
  [[nodiscard]] std::list<LaneGroup> MakeLaneGroups(Duration deadline) const;
  // WriteStats adds members to the open object.
  void WriteStats(JsonWriter& json) const;

  [[nodiscard]] bool IsAnyHung() const;
  void AbandonAll() const;

 private:
  struct Device {
    std::shared_ptr<BulkDevice> bulk;
    cpu_set_t near_cores;
    std::vector<std::unique_ptr<Backend>> backends;  // By family.
  };

  void Open(const Placement& placement, size_t pool_mib, const Openers& openers);
  void LearnSpeeds(const BulkDevice& device);
  [[nodiscard]] uint64_t Total(Family family, Count Backend::*count) const;

  std::string problem_;
  TuningInUse tuning_;
  Speeds speeds_;
  std::deque<Device> devices_;
};

}  // namespace gpussl::payloads
