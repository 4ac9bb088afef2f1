// The descriptor on which an event loop waits for a paused job.
#pragma once

#include "batching/common/system/clock.h"
#include "batching/common/system/held_descriptor.h"

namespace gpussl {

// An Alarm is a timerfd. The caller sets it to when it must look again and the scheduler rings it
// early, so it becomes readable even if the scheduler has died.
class Alarm {
 public:
  Alarm();

  // IsOpen is false if no descriptor was free, or if the program has closed it.
  [[nodiscard]] bool IsOpen() const { return timer_.get() >= 0; }
  [[nodiscard]] int fd() const { return timer_.number(); }

  // Set fails, and does nothing, if the descriptor is no longer a timer.
  [[nodiscard]] bool Set(Time deadline) const;
  // Clear cancels the deadline and makes the descriptor unreadable.
  void Clear() const;
  [[nodiscard]] bool IsRinging() const;

  // These two take a descriptor that someone else owns.
  static void Ring(int fd);
  [[nodiscard]] static bool IsAlarm(int fd);

 private:
  HeldDescriptor timer_;
};

}  // namespace gpussl
