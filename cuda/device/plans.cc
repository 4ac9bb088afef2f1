#include "cuda/device/plans.h"

#include <algorithm>
#include <vector>

#include "cuda/device/rsa_kernels.h"
#include "cuda/device/rsa_wide_kernels.h"

namespace gpussl {
namespace {

using rsa::Plan;

// KernelsOf lists the kernels that can run a plan, the quickest first.
template <int kSize = 0>
std::vector<Kernel> KernelsOf(int size, Plan plan) {
  if constexpr (kSize + 1 < rsa::kSizes) {
    if (size != kSize) return KernelsOf<kSize + 1>(size, plan);
  }
  using S = rsa::Shape<kSize>;
  if (plan == Plan::kLatency) return {KernelOf<rsa::LatencyKernel<S>>(rsa::RsaKernels())};
  if (plan == Plan::kThroughput) return {KernelOf<rsa::ThroughputKernel<S>>(rsa::RsaKernels())};
  std::vector all = {KernelOf<rsa::WideKernel<rsa::WideShape<kSize>>>(rsa::WideKernels())};
  if (kSize == 1) all.push_back(KernelOf<rsa::CompactWideKernel>(rsa::WideKernels()));
  return all;
}

}  // namespace

std::optional<Kernel> KernelFor(const Limits& limits, int size, Plan plan) {
  for (const Kernel& kernel : KernelsOf(size, plan)) {
    if (ResidentBlocks(limits, kernel) != 0) return kernel;
  }
  return std::nullopt;
}

// Blocks of the latency plan that are not resident would wait for a whole operation, so a tuned
// number can only lower this limit.
Plan PlanForCalls(const DeviceInfo& info, int size, size_t in_flight, uint32_t throughput_from) {
  const size_t resident = info.width * rsa::kLatencyParameters[size].resident_blocks / 2;
  const bool has_room =
      in_flight <= resident && (throughput_from == 0 || in_flight < throughput_from);
  const bool offered = info.latency[size][static_cast<int>(Plan::kLatency)].count() != 0;
  return offered && has_room ? Plan::kLatency : Plan::kThroughput;
}

std::chrono::nanoseconds LaunchTime(const DeviceInfo& info, const rsa::Launch& launch,
                                    std::chrono::nanoseconds one_task) {
  int blocks = BlocksOf(launch.plan, launch.count);
  if (launch.plan == Plan::kWide) {
    const int rows = std::min(rsa::WideRowsOf(launch), launch.count);
    blocks = 2 * ((launch.count + rows - 1) / rows);
    one_task = std::max(one_task, WideBlockTime(info, launch.size, rows));
  }
  const int most_limbs = rsa::PrimeLimbs(launch.size);
  const int limbs = launch.exponent_limbs != 0 ? launch.exponent_limbs : most_limbs;
  return one_task * limbs / most_limbs * std::max(blocks, info.width) / info.width;
}

}  // namespace gpussl
