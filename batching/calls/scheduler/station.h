// One device's succession of schedulers.
#pragma once

#include <memory>

#include "batching/calls/scheduler/scheduler.h"
#include "batching/common/devices/backoff.h"

namespace gpussl {

// A device that fails loses its keys, so it comes back under a new scheduler, with new channels.
// Opening it runs each kernel once, and that is the probe. One thread at a time may use a Station.
class Station {
 public:
  Station(DeviceOpener open, Placement placement, Sharing sharing)
      : open_(open),
        placement_(std::move(placement)),
        sharing_(sharing),
        scheduler_(std::make_shared<Scheduler>(std::move(open), placement_, sharing)) {}

  [[nodiscard]] Scheduler& scheduler() const { return *scheduler_; }

  // Revive is called from time to time. It returns true if it has started a new scheduler, and
  // throws if it could not. A device that never worked is left alone.
  bool Revive(Time now, bool hung = false) {
    const DeviceState state = scheduler_->board().state;
    has_failed_ = has_failed_ || hung || state == DeviceState::kFailed;
    const bool out = hung || state == DeviceState::kFailed || state == DeviceState::kUnavailable;
    if (!has_failed_ || !out || !backoff_.IsDue(now)) return false;
    // Stopping can take seconds, so the new thread does it.
    const auto succeed = [old = scheduler_, open = open_](int number) {
      old->Stop();
      return open(number);
    };
    scheduler_ = std::make_shared<Scheduler>(succeed, placement_, sharing_);
    scheduler_->board().retries = ++retries_;
    return true;
  }

 private:
  const DeviceOpener open_;
  const Placement placement_;
  const Sharing sharing_;
  std::shared_ptr<Scheduler> scheduler_;
  Backoff backoff_;
  bool has_failed_ = false;
  uint32_t retries_ = 0;
};

}  // namespace gpussl
