// Counts of AES and HMAC updates on the CPU, which are too many and too brief for shared counters.
#pragma once

#include <array>
#include <atomic>

#include "batching/common/stats/counters.h"
#include "batching/common/system/threads.h"

namespace gpussl {

// Each group of threads counts in cache lines of its own. Any thread may use these methods.
class Tallies {
 public:
  // Add returns true about ten times a second, when it is time to call Drain.
  bool Add(Algorithm algorithm, CpuReason reason, uint32_t count) {
    shards_[ThreadShard()].counts[algorithm][static_cast<size_t>(reason)].fetch_add(count,
                                                                                    kRelaxed);
    const int64_t tick = CoarseNow().time_since_epoch() / 100ms;
    return last_tick_.load(kRelaxed) != tick && last_tick_.exchange(tick, kRelaxed) != tick;
  }

  // Drain calls take(algorithm, reason's number, count) for all that has been added since.
  void Drain(const auto& take) {
    for (Shard& shard : shards_) {
      for (const Algorithm algorithm : {kAes, kHmac}) {
        for (size_t reason = 0; reason < kCpuReasons.size(); ++reason) {
          std::atomic<uint64_t>& count = shard.counts[algorithm][reason];
          if (count.load(kRelaxed) != 0) take(algorithm, reason, count.exchange(0, kRelaxed));
        }
      }
    }
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  struct alignas(64) Shard {
    std::atomic<uint64_t> counts[kAlgorithmNames.size()][kCpuReasons.size()];
  };

  std::array<Shard, kThreadShards> shards_ = {};
  std::atomic<int64_t> last_tick_ = 0;
};

}  // namespace gpussl
