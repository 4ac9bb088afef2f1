// How a payload's RSA operations are cut into launches, and which plan each launch takes.
#pragma once

#include <algorithm>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/plans.h"

namespace gpussl {

// Fewer tasks than this are not worth a launch of their own while others wait.
inline size_t LeastLaunch(const DeviceInfo& info) { return std::min(info.width, info.max_batch); }

// Untuned, it takes this many operations to each multiprocessor, by size, for the wide plan to win
// and go on winning just past each whole wave of its blocks.
inline constexpr size_t kWideDepths[rsa::kSizes] = {64, 48, 65, 65};
inline constexpr int kWholeBlocks = rsa::WideTasksPerBlock(rsa::kSizes - 1);

// Blocks that each take a multiprocessor run in waves, and a wave of a few takes as long as a whole
// one. From two waves to six that would show, so such a payload goes in thirds of a wave.
inline size_t ThirdOfWave(const DeviceInfo& info, int size, size_t operations) {
  const size_t third = std::min(info.width / 6 * kWholeBlocks, info.max_batch);
  const bool in_waves = rsa::kWideParameters[size].resident_blocks == 1;
  return in_waves && operations >= 6 * third && operations < 18 * third ? third : 0;
}

// LaunchSize spreads a payload of `operations` over the streams, in whole blocks of every plan. A
// wide launch is three kernels, and holds up any other that shares its hardware queue.
inline size_t LaunchSize(const DeviceInfo& info, int size, size_t operations) {
  constexpr int kHardwareQueues = 8;
  if (operations < LeastLaunch(info) * info.streams) return LeastLaunch(info);
  if (const size_t third = ThirdOfWave(info, size, operations)) return third;
  const bool wide = operations >= std::ranges::min(kWideDepths) * info.width;
  const size_t launches = std::min(info.streams, wide ? kHardwareQueues : info.streams);
  const size_t blocks = (operations - 1) / launches / kWholeBlocks + 1;
  return std::min<size_t>(blocks * kWholeBlocks, info.max_batch);
}

// A short launch that would begin a wave of its own is done sooner by the throughput plan.
inline bool IsThinLastWave(const DeviceInfo& info, int size, size_t operations, size_t tasks) {
  const size_t third = ThirdOfWave(info, size, operations);
  return tasks < third && operations / third % 3 == 0;
}

// `operations` are those of the launch's largest payload, and `in_flight` counts the launch's own
// `tasks` too.
inline rsa::Plan ChoosePlan(const DeviceInfo& info, const RsaTuning& tuned, int size,
                            std::span<const rsa::Task> tasks, size_t operations, size_t in_flight) {
  const bool has_wide = info.latency[size][static_cast<int>(rsa::Plan::kWide)].count() != 0;
  const size_t wide_from = tuned.wide_from != 0 ? tuned.wide_from : kWideDepths[size] * info.width;
  if (has_wide && operations >= wide_from && FillsWideBlocks(size, tasks) &&
      !IsThinLastWave(info, size, operations, tasks.size())) {
    return rsa::Plan::kWide;
  }
  return PlanForCalls(info, size, std::max(operations, in_flight), tuned.throughput_from);
}

}  // namespace gpussl
