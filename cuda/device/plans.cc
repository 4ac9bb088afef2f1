#include "cuda/device/plans.h"

#include <algorithm>

#include "cuda/device/launch_time.h"
#include "cuda/device/rsa_sequence.h"

namespace gpussl {
namespace {

using rsa::Plan;

// The kernels are compiled so that kResidentBlocks fit this many registers.
constexpr int kRegistersAssumed = 64 << 10;

template <typename Kernel>
int SharedBytesOfBlock(const Limits& limits) {
  return static_cast<int>(sizeof(typename Kernel::Memory)) + limits.reserved_bytes;
}

// ResidentBlocks returns how many of a kernel's blocks a multiprocessor is sure to hold.
template <typename Kernel>
int ResidentBlocks(const Limits& limits) {
  return std::min({limits.threads / Kernel::kThreads,
                   limits.registers * Kernel::kResidentBlocks / kRegistersAssumed,
                   limits.shared_bytes / SharedBytesOfBlock<Kernel>(limits)});
}

template <int kSize = 0>
constexpr size_t LargestWideNumbers() {
  constexpr size_t kBytes = sizeof(typename rsa::WideShape<rsa::Shape<kSize>>::Numbers);
  if constexpr (kSize + 1 < rsa::kSizes) return std::max(kBytes, LargestWideNumbers<kSize + 1>());
  return kBytes;
}

}  // namespace

bool Offers(const Limits& limits, RsaUse use, int size, Plan plan) {
  if (plan == Plan::kWide && use != RsaUse::kPayloads) return false;
  // A wide warp waits for each of its products, so each of a multiprocessor's four schedulers needs
  // a second one.
  const int least_threads = plan == Plan::kWide ? 8 * simt::kWarp : 1;
  bool fits = true;
  rsa::ForEachKernel(size, plan, [&]<typename Kernel>(Kernel) {
    fits = fits && ResidentBlocks<Kernel>(limits) * Kernel::kThreads >= least_threads;
  });
  return fits;
}

int SharedBytesInUse(const Limits& limits, int size, Plan plan) {
  int most = 0;
  rsa::ForEachKernel(size, plan, [&]<typename Kernel>(Kernel) {
    most = std::max(most, ResidentBlocks<Kernel>(limits) * SharedBytesOfBlock<Kernel>(limits));
  });
  return most;
}

size_t WorkspaceBytes(RsaUse use, int jobs) {
  const size_t warps = (jobs + rsa::kJobsPerWarp - 1) / rsa::kJobsPerWarp;
  return std::max(sizeof(rsa::Meeting) * jobs,
                  use == RsaUse::kPayloads ? LargestWideNumbers() * warps : 0);
}

// Blocks of the latency plan that are not resident would wait for a whole operation, so a tuned
// number can only lower this limit.
Plan PlanForCalls(const DeviceInfo& info, int size, size_t in_flight, uint32_t throughput_from) {
  const size_t resident = info.width * rsa::kLatencyTunings[size].resident_blocks / 2;
  const bool has_room =
      in_flight <= resident && (throughput_from == 0 || in_flight < throughput_from);
  const bool offered = info.latency[size][static_cast<int>(Plan::kLatency)].count() != 0;
  return offered && has_room ? Plan::kLatency : Plan::kThroughput;
}

std::chrono::nanoseconds LaunchTime(const DeviceInfo& info, const rsa::Launch& launch,
                                    std::chrono::nanoseconds one_job) {
  // Of several kernels, the one with the fewest blocks does the exponentiation.
  int blocks = 2 * launch.count;
  rsa::ForEachKernel(launch.size, launch.plan, [&]<typename Kernel>(Kernel) {
    blocks = std::min(blocks, Kernel::Blocks(launch.count));
  });
  const int most_limbs = rsa::PrimeLimbs(launch.size);
  const int limbs = launch.exponent_limbs != 0 ? launch.exponent_limbs : most_limbs;
  return one_job * limbs / most_limbs * std::max(blocks, info.width) / info.width;
}

}  // namespace gpussl
