// How a payload's RSA operations are cut into launches, and which plan each launch takes.
#pragma once

#include <algorithm>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/plans.h"

namespace gpussl::payloads {

// Fewer jobs than this are not worth a launch of their own while others wait.
inline size_t LeastLaunch(const DeviceInfo& info) { return std::min(info.width, info.max_batch); }

// LaunchSize spreads a payload of `operations` over the streams, in whole blocks of every plan.
inline size_t LaunchSize(const DeviceInfo& info, size_t operations) {
  constexpr size_t kWholeBlocks = 64;
  const size_t share = (operations / info.streams / kWholeBlocks + 1) * kWholeBlocks;
  if (operations < LeastLaunch(info) * info.streams) return LeastLaunch(info);
  return std::min<size_t>(share, info.max_batch);
}

// `operations` are those of the launch's largest payload, and `in_flight` counts the launch's own
// jobs too.
inline rsa::Plan ChoosePlan(const DeviceInfo& info, const RsaTuning& tuned, int size,
                            size_t operations, size_t in_flight) {
  const bool has_wide = info.latency[size][static_cast<int>(rsa::Plan::kWide)].count() != 0;
  // Untuned, it takes this many operations to each multiprocessor for the wide plan to win.
  const size_t depth = size == 0 ? 64 : 128;
  const size_t wide_from = tuned.wide_from != 0 ? tuned.wide_from : depth * info.width;
  if (operations >= wide_from && has_wide) return rsa::Plan::kWide;
  return PlanForCalls(info, size, std::max(operations, in_flight), tuned.throughput_from);
}

}  // namespace gpussl::payloads
