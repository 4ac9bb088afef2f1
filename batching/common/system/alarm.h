// The descriptor on which an event loop waits for a paused job.
#pragma once

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

// An Alarm is a timerfd. The caller sets it to the request's deadline and the scheduler rings it
// early, so it becomes readable even if the scheduler has died.
class Alarm {
 public:
  Alarm();  // False if no descriptor is free.

  explicit operator bool() const { return static_cast<bool>(timer_); }
  [[nodiscard]] int fd() const { return timer_.get(); }

  void Set(Time deadline) const;
  // Clear cancels the deadline and makes the descriptor unreadable.
  void Clear() const;
  [[nodiscard]] bool IsRinging() const;

  // These two take a descriptor that someone else owns.
  static void Ring(int fd);
  [[nodiscard]] static bool IsAlarm(int fd);

 private:
  Descriptor timer_;
};

}  // namespace gpussl
