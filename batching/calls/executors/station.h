// One device's succession of schedulers.
#pragma once

#include <memory>

#include "batching/calls/executors/scheduler.h"
#include "batching/common/devices/backoff.h"

namespace gpussl {

// A device that fails loses its keys, so it comes back under a new scheduler, with new channels.
// Opening it runs each kernel once, and that is the probe. One thread at a time may use a Station.
class Station {
 public:
  Station(DeviceOpener open, Placement placement, const CallerCount* callers = nullptr)
      : open_(open),
        placement_(std::move(placement)),
        callers_(callers),
        scheduler_(std::make_shared<Scheduler>(std::move(open), placement_, callers)) {}

  [[nodiscard]] Scheduler& scheduler() const { return *scheduler_; }

  // Revive is called from time to time. It returns true if it has started a new scheduler, and
  // throws if it could not.
  bool Revive(Time now, bool hung = false) {
    const DeviceState state = scheduler_->board().state;
    const bool out = hung || state == DeviceState::kFailed || state == DeviceState::kUnavailable;
    if (out ? !backoff_.IsDue(now) : state != DeviceState::kStopped) return false;
    // Stopping can take seconds, so the new thread does it.
    const auto succeed = [old = scheduler_, open = open_](int number) {
      old->Stop();
      return open(number);
    };
    scheduler_ = std::make_shared<Scheduler>(succeed, placement_, callers_);
    if (out) scheduler_->board().retries = ++retries_;
    return true;
  }

 private:
  const DeviceOpener open_;
  const Placement placement_;
  const CallerCount* const callers_;
  std::shared_ptr<Scheduler> scheduler_;
  Backoff backoff_;
  uint32_t retries_ = 0;
};

}  // namespace gpussl
