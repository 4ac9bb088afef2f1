// What offloading costs the rest of a caller's loop.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "batching/common/system/clock.h"

namespace gpussl {

// OtherWork compares the CPU time that a thread spends between two calls, after the device and
// after the CPU. Any thread may use it, and an update lost to a race does no harm.
class OtherWork {
 public:
  void Record(bool after_device, Duration work) {
    Side& side = sides_[after_device ? 1 : 0];
    const int samples = std::min(side.samples.load(kRelaxed) + 1, kMemory);
    const Duration mean = side.mean.load(kRelaxed);
    side.samples.store(samples, kRelaxed);
    side.mean.store(mean + (work - mean) / samples, kRelaxed);
    if (samples == 1) return;
    const Duration spread = side.spread.load(kRelaxed);
    side.spread.store(spread + (std::chrono::abs(work - mean) - spread) / (samples - 1), kRelaxed);
  }

  // Penalty is the part of the difference that the work's own variety cannot explain. A server's
  // varies widely, and counting that would make the route waver.
  [[nodiscard]] Duration Penalty() const {
    const auto& [cpu, device] = sides_;
    if (std::min(cpu.samples.load(kRelaxed), device.samples.load(kRelaxed)) < kMemory / 2)
      return 0ns;
    const Duration spread = std::max(cpu.spread.load(kRelaxed), device.spread.load(kRelaxed));
    return std::max(device.mean.load(kRelaxed) - cpu.mean.load(kRelaxed) - spread, 0ns);
  }

  // ForgetDevice lets a device that has been passed over show itself afresh.
  void ForgetDevice() { sides_[1].samples.store(0, kRelaxed); }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr int kMemory = 32;

  struct Side {
    std::atomic<int> samples = 0;
    std::atomic<Duration> mean = 0ns, spread = 0ns;
  };
  std::array<Side, 2> sides_;
};

}  // namespace gpussl
