// How a payload's RSA operations are cut into launches, and which plan each launch takes.
#pragma once

#include <algorithm>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/plans.h"

namespace gpussl::payloads {

// Fewer jobs than this are not worth a launch of their own while others wait.
inline size_t LeastLaunch(const DeviceInfo& info) { return std::min(info.width, info.max_batch); }

// Untuned, it takes this many operations to each multiprocessor, by size, for the wide plan to win.
inline constexpr size_t kWideDepths[rsa::kSizes] = {64, 48, 32, 32};

// LaunchSize spreads a payload of `operations` over the streams, in whole blocks of every plan. A
// wide launch is three kernels, and holds up any other that shares its hardware queue.
inline size_t LaunchSize(const DeviceInfo& info, size_t operations) {
  constexpr size_t kWholeBlocks = rsa::WideJobsPerBlock(rsa::kSizes - 1);
  constexpr int kHardwareQueues = 8;
  if (operations < LeastLaunch(info) * info.streams) return LeastLaunch(info);
  const bool wide = operations >= std::ranges::min(kWideDepths) * info.width;
  const size_t launches = std::min(info.streams, wide ? kHardwareQueues : info.streams);
  const size_t blocks = (operations - 1) / launches / kWholeBlocks + 1;
  return std::min<size_t>(blocks * kWholeBlocks, info.max_batch);
}

// `operations` are those of the launch's largest payload, and `in_flight` counts the launch's own
// `jobs` too.
inline rsa::Plan ChoosePlan(const DeviceInfo& info, const RsaTuning& tuned, int size,
                            std::span<const rsa::Job> jobs, size_t operations, size_t in_flight) {
  const bool has_wide = info.latency[size][static_cast<int>(rsa::Plan::kWide)].count() != 0;
  const size_t wide_from = tuned.wide_from != 0 ? tuned.wide_from : kWideDepths[size] * info.width;
  if (operations >= wide_from && has_wide && FillsWideBlocks(size, jobs)) return rsa::Plan::kWide;
  return PlanForCalls(info, size, std::max(operations, in_flight), tuned.throughput_from);
}

}  // namespace gpussl::payloads
