// The daemon's view of the whole host, which no single worker has.
#pragma once

#include <algorithm>

#include "batching/common/system/clock.h"

namespace gpussl {

// What happened on the cores of the active clients since the last sample.
struct HostSample {
  Duration interval = {};
  Duration cpu_work = {};        // CPU time spent on private operations.
  Duration offloaded_work = {};  // CPU time that the device saved.
  int callers = 0;               // Threads that made a call.
  int cores = 0;
  double busy_share = 0;  // Of those cores' time, by any process.
};

// A HostView reads no clock and no file, so a test can walk it through any load.
class HostView {
 public:
  void Update(const HostSample& sample) {
    // The quiet before a load says nothing of the cores under it.
    loaded_for_ = load_is_high() ? std::min(loaded_for_ + sample.interval, kMemory) : 0ns;
    const auto blend = [&](double& mean, double value, Duration memory) {
      mean += (value - mean) * std::min(1.0, Ratio(sample.interval, memory));
    };
    const Duration cores_memory = loaded_for_ != 0ns ? loaded_for_ : kMemory;
    const double offloaded = Ratio(sample.offloaded_work, sample.interval);
    blend(work_, Ratio(sample.cpu_work, sample.interval) + offloaded, kMemory);
    blend(busy_, sample.busy_share, cores_memory);
    // Counting the offloaded work keeps the relief that the device gives from ending its own cause.
    blend(demand_, sample.busy_share + offloaded / std::max(sample.cores, 1), cores_memory);
    contended_ = sample.callers != 0 && demand_ > (contended_ ? kContendedUntil : kContendedFrom);
  }

  [[nodiscard]] bool load_is_high() const { return work_ > kLowLoadCores; }
  // While a load is new, the next sample should come soon.
  [[nodiscard]] bool load_is_new() const { return load_is_high() && loaded_for_ < kMemory; }
  // Contended cores would make callers queue if the CPU did all the work.
  [[nodiscard]] bool contended() const { return contended_; }
  [[nodiscard]] bool cores_are_full() const { return contended_ && busy_ > kFull; }

 private:
  static constexpr Duration kMemory = 250ms;
  static constexpr double kLowLoadCores = 0.1;
  static constexpr double kContendedFrom = 0.65;
  static constexpr double kContendedUntil = 0.55;
  static constexpr double kFull = 0.9;

  static double Ratio(Duration part, Duration whole) {
    return static_cast<double>(part.count()) / static_cast<double>(std::max(whole, 1ns).count());
  }

  Duration loaded_for_ = {};
  double work_ = 0;  // In cores.
  double busy_ = 0;
  double demand_ = 0;
  bool contended_ = false;
};

}  // namespace gpussl
