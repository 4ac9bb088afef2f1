#include "cuda/device/calibrate.h"

#include <algorithm>
#include <thread>

#include "cuda/device/device.h"
#include "cuda/device/plans.h"

namespace gpussl {
namespace {

using Clock = std::chrono::steady_clock;
using rsa::Plan;
using std::chrono::nanoseconds;

void AwaitVerdict(RsaDevice& device, rsa::Task& task, Clock::time_point start) {
  constexpr auto kSpinFor = std::chrono::milliseconds(3);
  constexpr auto kGiveUpAfter = std::chrono::seconds(60);
  while (VerdictOf(task) == kTaskPending) {
    const auto waited = Clock::now() - start;
    if (waited < kSpinFor) continue;
    if (waited > kGiveUpAfter) throw DeviceError("the device did not finish its first kernel");
    device.CheckHealth(0);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

// Time returns the best of `runs` times from a launch to its last verdict.
nanoseconds Time(RsaDevice& device, const rsa::Launch& launch, int runs) {
  rsa::KeyImage blank = {};
  blank.public_exponent = 65537;
  blank.exponent_limbs = launch.exponent_limbs;
  device.StoreKey(0, blank);

  const std::span<rsa::Task> tasks = device.tasks(0).first(launch.count);
  auto best = nanoseconds::max();
  for (int run = 0; run < runs; ++run) {
    std::ranges::fill(tasks, rsa::Task());
    const auto start = Clock::now();
    device.Start(0, launch);
    for (rsa::Task& task : tasks) AwaitVerdict(device, task, start);
    best = std::min<nanoseconds>(best, Clock::now() - start);
  }
  return best;
}

// TimeWhole times operations with a whole prime's exponent. It also makes the kernel's first run,
// which can wait for the whole GPU, come before there is work.
nanoseconds TimeWhole(RsaDevice& device, int size, Plan plan, int count) {
  // Under a debugging tool, whole operations would make the start take minutes.
  constexpr auto kImplausible = std::chrono::milliseconds(10);
  const int limbs = rsa::PrimeLimbs(size);
  const nanoseconds brief = Time(device, {size, plan, 1, /*exponent_limbs=*/1}, /*runs=*/2);
  if (brief > kImplausible) return brief * limbs;
  // A wide run is long, which both hides the host's noise and delays the start.
  return Time(device, {size, plan, count, limbs}, /*runs=*/plan == Plan::kWide ? 1 : 2);
}

// ThroughputWave is how many tasks fill the device.
int ThroughputWave(const DeviceInfo& info, const Kernel& kernel) {
  const int tasks_of_block = info.max_batch / BlocksOf(Plan::kThroughput, info.max_batch);
  return std::min(info.width * kernel.resident_blocks * tasks_of_block, info.max_batch);
}

}  // namespace

void MeasureTimes(RsaDevice& device, const RsaKernelTable& kernels, DeviceInfo& info) {
  for (int size = 0; size < rsa::kSizes; ++size) {
    for (const Plan plan : {Plan::kLatency, Plan::kThroughput}) {
      const auto index = static_cast<int>(plan);
      if (kernels[size][index]) info.latency[size][index] = TimeWhole(device, size, plan, 1);
    }
    if (!kernels[size][static_cast<int>(Plan::kWide)]) continue;
    for (int groups = 1; groups <= rsa::kWideParameters[size].groups; ++groups) {
      info.wide_block[size][groups - 1] =
          TimeWhole(device, size, Plan::kWide, groups * rsa::kTasksPerGroup);
    }
    info.latency[size][static_cast<int>(Plan::kWide)] = info.wide_block[size][0];
    const int wave = ThroughputWave(info, *kernels[size][static_cast<int>(Plan::kThroughput)]);
    info.throughput_share[size] = TimeWhole(device, size, Plan::kThroughput, wave) / wave;
  }
}

void EstimateTimes(RsaDevice& emulator, const RsaKernelTable& kernels, DeviceInfo& info) {
  constexpr int kSampleLimbs = 4;
  constexpr int kWideGroupOverTask = 8;
  const auto work = [](int size, int limbs) {
    constexpr int kOtherMultiplications = 50;
    const int residues = rsa::kParameters[size].residues;
    return int64_t{32 * limbs + kOtherMultiplications} * residues * (residues + 16);
  };
  const nanoseconds sample = Time(emulator, {0, Plan::kLatency, 1, kSampleLimbs}, /*runs=*/2);
  for (int size = 0; size < rsa::kSizes; ++size) {
    const nanoseconds one = sample * work(size, rsa::PrimeLimbs(size)) / work(0, kSampleLimbs);
    for (int plan = 0; plan < rsa::kPlans; ++plan) {
      if (kernels[size][plan]) info.latency[size][plan] = one;
    }
    if (!kernels[size][static_cast<int>(Plan::kWide)]) continue;
    for (int groups = 1; groups <= rsa::kWideParameters[size].groups; ++groups) {
      info.wide_block[size][groups - 1] = one * kWideGroupOverTask * groups;
    }
    info.throughput_share[size] = one / 2 / info.width;
  }
}

}  // namespace gpussl
