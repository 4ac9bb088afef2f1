// The daemon's devices: their start, their health, and their return after a failure.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "batching/calls/daemon/status.h"
#include "batching/calls/executors/station.h"
#include "batching/calls/routing/host_view.h"

namespace gpussl {

// Devices belong to the daemon's main thread.
class Devices {
 public:
  // The constructor returns at once.
  Devices(const DeviceOpener& open, const Hardware& hardware);

  [[nodiscard]] size_t size() const { return devices_.size(); }
  [[nodiscard]] Scheduler& scheduler(size_t device) const {
    return devices_[device].station.scheduler();
  }
  [[nodiscard]] bool IsHealthy(size_t device) const;
  [[nodiscard]] size_t CountHealthy() const;
  [[nodiscard]] bool IsAnyStarting() const;
  [[nodiscard]] bool NeedsNewProcess() const;
  [[nodiscard]] const char* HealthOf(size_t device) const;

  // AwaitStart waits until `deadline` at most, and says which devices are in use. If one is not, it
  // throws with the reason, unless the daemon `can_do_without`.
  void AwaitStart(Time deadline, bool can_do_without);
  // FindHung is called at each tick.
  void FindHung(Time now);
  // Retry probes the devices that are out of use. It returns whether one works again.
  bool Retry(Time now);
  void LogFailedChecks();

  void Publish(const HostView& view, const HostSample& sample, Time now) const;
  void DropStaleGrants() const;
  void Describe(Status& status) const;
  // Stop answers what is in flight.
  void Stop() const;

 private:
  struct Watched {
    Station station;
    int stuck_ticks = 0;
    uint64_t failed_checks = 0;  // At the last look.
    bool in_use = true;
  };

  bool Retry(size_t device, Time now);

  std::deque<Watched> devices_;
};

}  // namespace gpussl
