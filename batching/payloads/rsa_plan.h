// How a payload's RSA operations are cut into launches, and which plan each launch takes.
#pragma once

#include <algorithm>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/rsa_device.h"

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
  const auto runs = [&](rsa::Plan plan) {
    return info.latency[size][static_cast<int>(plan)].count() != 0;
  };
  // Untuned, it takes this many operations to each multiprocessor for the wide plan to win.
  const size_t depth = size == 0 ? 64 : 128;
  const size_t wide_from = tuned.wide_from != 0 ? tuned.wide_from : depth * info.width;
  if (operations >= wide_from && runs(rsa::Plan::kWide)) return rsa::Plan::kWide;
  const size_t deep_from = tuned.throughput_from != 0 ? tuned.throughput_from : info.width + 1;
  return std::max(operations, in_flight) < deep_from && runs(rsa::Plan::kLatency)
             ? rsa::Plan::kLatency
             : rsa::Plan::kThroughput;
}

}  // namespace gpussl::payloads
