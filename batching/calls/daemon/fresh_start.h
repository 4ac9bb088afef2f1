// When and how a daemon that holds keys executes itself, since after most faults only a new process
// can use CUDA again.
#pragma once

#include <optional>

#include "batching/common/system/clock.h"

namespace gpussl {

class FreshStart {
 public:
  FreshStart();

  // ExpectDevice is for a daemon whose GPU is there, and did not start.
  void ExpectDevice() { expects_device_ = true; }
  // IsDue is asked at each tick. Callers wait through each fresh start, so the pause before it
  // doubles until a device has worked for long, and a host that has never had one makes none.
  [[nodiscard]] bool IsDue(Time now, bool any_healthy, bool any_starting);
  // Execute keeps the pid, the arguments and the environment. It throws if it cannot.
  [[noreturn]] void Execute() const;

 private:
  uint32_t count_;  // Of those that led to this process.
  bool expects_device_;
  const bool saw_driver_;
  bool is_healthy_ = false;
  std::optional<Time> since_;  // When `is_healthy_` last changed.
};

}  // namespace gpussl
