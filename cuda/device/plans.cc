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

// ForEachSegment visits the tasks of each segment.
void ForEachSegment(int size, auto tasks, const auto& visit) {
  const auto most = static_cast<size_t>(rsa::WideTasksPerBlock(size));
  while (!tasks.empty()) {
    size_t count = 1;
    while (count < std::min(most, tasks.size()) && tasks[count].key == tasks[0].key) ++count;
    visit(tasks.first(count));
    tasks = tasks.subspan(count);
  }
}

}  // namespace

bool Offers(const Limits& limits, DeviceUse use, int size, Plan plan) {
  if (plan == Plan::kWide && use != DeviceUse::kPayloads) return false;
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

size_t WorkspaceBytes(DeviceUse use, int tasks) {
  return std::max(sizeof(rsa::Meeting) * tasks,
                  use == DeviceUse::kPayloads ? sizeof(rsa::WideNumbers) : 0);
}

// A block takes about as long with few rows as with all, and the throughput plan takes a little
// over twice as long for a task as a full block does.
bool FillsWideBlocks(int size, std::span<const rsa::Task> tasks) {
  size_t rows = 0;
  ForEachSegment(size, tasks, [&](auto /*segment*/) { rows += rsa::WideTasksPerBlock(size); });
  return 2 * tasks.size() >= rows;
}

int Arrange(rsa::Launch& launch, std::span<rsa::Task> tasks, Segments& segments) {
  if (launch.plan != Plan::kWide) return 0;
  int count = 0;
  uint32_t first_pair = 0;
  ForEachSegment(launch.size, tasks.first(launch.count), [&](std::span<rsa::Task> segment) {
    const auto pairs = static_cast<uint32_t>(segment.size() + 1) / 2;
    if (first_pair + pairs >= rsa::kWidePairs) launch.plan = Plan::kThroughput;
    if (launch.plan != Plan::kWide) return;
    for (uint32_t i = 0; i < segment.size(); ++i) segment[i].place = 2 * first_pair + i;
    segments.at(count++) = {segment[0].key, first_pair, pairs};
    first_pair += pairs;
  });
  return count;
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
  // Of several kernels, the one with the fewest blocks stands for the exponentiation.
  const int rows = rsa::WideTasksPerBlock(launch.size);
  const rsa::Arguments shape = {.count = launch.count,
                                .segment_count = (launch.count + rows - 1) / rows};
  int blocks = 2 * launch.count;
  rsa::ForEachKernel(launch.size, launch.plan, [&]<typename Kernel>(Kernel) {
    blocks = std::min(blocks, Kernel::Blocks(shape));
  });
  const int most_limbs = rsa::PrimeLimbs(launch.size);
  const int limbs = launch.exponent_limbs != 0 ? launch.exponent_limbs : most_limbs;
  return one_task * limbs / most_limbs * std::max(blocks, info.width) / info.width;
}

}  // namespace gpussl
