// Tells whether private operations would cost more than a share of one core.
#pragma once

#include <algorithm>
#include <atomic>

#include "batching/common/system/clock.h"

namespace gpussl {

// A leaky bucket of CPU time, which drains at 1 / kDrainRatio of real time. Any thread may use it;
// an update lost to a race only makes it fill a little later.
template <int kDrainRatio>
class LoadMeterOf {
 public:
  void Add(Duration work, Time now) {
    const Duration level = Level(now);
    if (level > kFull - kBurst) return;  // Leaves the cache line shared while the load lasts.
    empty_at_.store(now + kDrainRatio * std::min(level + work, kFull), std::memory_order_relaxed);
  }

  [[nodiscard]] bool IsHigh(Time now) const { return Level(now) > kBurst; }
  // Starting CUDA costs about this much CPU time, so a process that stops right afterwards has lost
  // no more than it had already spent.
  [[nodiscard]] bool IsWorthADevice(Time now) const { return Level(now) > kStartCost; }

 private:
  static constexpr Duration kBurst = 15ms;
  static constexpr Duration kStartCost = 200ms;
  static constexpr Duration kFull = 250ms;

  [[nodiscard]] Duration Level(Time now) const {
    return std::max<Duration>(empty_at_.load(std::memory_order_relaxed) - now, 0ns) / kDrainRatio;
  }

  std::atomic<Time> empty_at_ = Time();
};

using LoadMeter = LoadMeterOf<10>;

}  // namespace gpussl
