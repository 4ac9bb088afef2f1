#include "batching/calls/routing/router.h"

#include <bit>

namespace gpussl {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// A key's first operations also set it up, so the estimate starts as the least of a few.
constexpr uint32_t kFirstCpuSamples = 3;
constexpr uint32_t kCpuSampleEvery = 4;
// While the device wins narrowly, one call in this many checks the CPU's cost.
constexpr uint32_t kCpuRecheckEvery = 256;
// A device that was measured to lose gets another chance after both of these.
constexpr uint32_t kRetryAfterCalls = 256;
constexpr Duration kRetryAfter = 250ms;
// Another program's kernels can make a try take very long. Tries are then this many times as far
// apart as the last took, as long as the device is soon found again once it is free.
constexpr int kTriesApart = 64;
constexpr Duration kLongestBetweenTries = 1200ms;
// Measuring what the device does to a caller's other work takes longer, so that is redone less
// often.
constexpr uint32_t kRetriesForOtherWork = 8;
constexpr int kJobMemory = 32;  // Calls for which an event loop's overlap is remembered.

// Bump counts without a locked instruction.
template <typename T>
T Bump(std::atomic<T>& counter) {
  const T value = counter.load(kRelaxed) + 1;
  counter.store(value, kRelaxed);
  return value;
}

// Blend moves an estimate by a share of the way to a sample. An outlier counts as twice the
// estimate.
void Blend(std::atomic<Duration>& estimate, Duration sample, int down_share, int up_share) {
  const Duration old = estimate.load(kRelaxed);
  const Duration step = std::min(sample - old, old);
  estimate.store(old + step / (step < 0ns ? down_share : up_share), kRelaxed);
}

}  // namespace

void Router::Enter(CallFacts& call) {
  if (!call.in_job) {
    call.crowd = {blocking_callers_.fetch_add(1, kRelaxed) + 1, cores_.load(kRelaxed)};
    return;
  }
  ThreadState& thread = threads_[call.shard];
  const int jobs = thread.jobs.fetch_add(1, kRelaxed) + 1;
  if (jobs >= thread.recent_jobs.load(kRelaxed) || Bump(thread.recent_age) > kJobMemory) {
    thread.recent_jobs.store(jobs, kRelaxed);
    thread.recent_age.store(0, kRelaxed);
  }
  call.crowd = {std::max(jobs, thread.recent_jobs.load(kRelaxed)), 1};
}

void Router::Leave(const CallFacts& call) {
  (call.in_job ? threads_[call.shard].jobs : blocking_callers_).fetch_sub(1, kRelaxed);
}

Router::CrowdCosts& Router::CrowdCostsOf(const CallFacts& call) {
  const auto [callers, cores] = call.crowd;
  const auto size = static_cast<unsigned>(call.crowd.queues() ? callers / cores : callers);
  Costs& costs = CostsOf(call.scheme);
  return (call.crowd.queues()
              ? costs.queueing
              : costs.not_queueing)[std::min<size_t>(std::bit_width(size), kCrowdClasses) - 1];
}

std::optional<CpuReason> Router::WhyCpu(const CallFacts& call, Duration idle_latency, int width,
                                        Time now, uint32_t lowest_batch) {
  CrowdCosts& measured = CrowdCostsOf(call);
  const CpuCosts cpu = {CpuCost(call.scheme), measured.cpu.load(kRelaxed)};
  const Duration best = BestLatency(idle_latency, width, call.crowd.callers);
  const Duration between_tries =
      std::min(kTriesApart * measured.last_device.load(kRelaxed), kLongestBetweenTries);
  const bool too_few = static_cast<uint32_t>(call.crowd.callers) < lowest_batch;
  if (const auto reason =
          too_few ? CpuReason::kCpuQuicker : gpussl::WhyCpu(cpu, best, call.crowd)) {
    const bool tries =
        ShouldTryPausing(call, cpu.work, best) ||
        (!too_few && ShouldProbe(call, cpu.work, std::max(128 * best, between_tries)));
    return tries ? std::nullopt : reason;
  }

  if (measured.device.load(kRelaxed) == 0ns) measured.device.store(best, kRelaxed);
  OtherWork& other_work = CostsOf(call.scheme).other_work;
  // Callers that queue lose their cores either way.
  const Duration penalty = call.crowd.queues() ? 0ns : other_work.Penalty();
  const Duration latency = measured.device.load(kRelaxed) + penalty;
  if (const auto reason = gpussl::WhyCpu(cpu, latency, call.crowd)) {
    if (Bump(measured.passed_over) >= kRetryAfterCalls &&
        now - measured.last_reset.load(kRelaxed) >= std::max(kRetryAfter, between_tries)) {
      // It starts only just ahead, so that a few calls show it if another program still has it.
      const Duration ahead = call.crowd.queues() ? 0ns : CpuWait(cpu, call.crowd) * 9 / 10;
      measured.device.store(std::max(best, ahead - penalty), kRelaxed);
      measured.passed_over.store(0, kRelaxed);
      measured.last_reset.store(now, kRelaxed);
      if (Bump(measured.retries) % kRetriesForOtherWork == 0) other_work.ForgetDevice();
    }
    return reason;
  }

  // A wide lead may rest on a latency that a busy moment inflated, so CPU time alone decides here.
  const bool close = CpuWait({cpu.work}, call.crowd) < 3 * latency;
  if (close && Bump(threads_[call.shard].close_calls) % kCpuRecheckEvery == 0) {
    threads_[call.shard].cpu_calls.store(kCpuSampleEvery - 1, kRelaxed);
    return CpuReason::kMeasuring;
  }
  return std::nullopt;
}

// Only a real launch can show that the device's latency was measured at a bad moment. One call in
// several hundred finds out, after `between` of CPU time.
bool Router::ShouldProbe(const CallFacts& call, Duration cpu_cost, Duration between) {
  constexpr int64_t kLeastCalls = 512;
  constexpr Duration kLongestWait = 10s;  // Of CPU time.
  if (cpu_cost < kLeastWorthOffloading) return false;
  std::atomic<uint32_t>& calls = CostsOf(call.scheme).calls_since_probe;
  if (Bump(calls) < std::max(kLeastCalls, std::min(between, kLongestWait) / cpu_cost)) return false;
  calls.store(0, kRelaxed);
  return true;
}

// An event loop shows that it has other jobs only when one pauses. Trying that now and then costs a
// loop with a single job under 2% of its time.
bool Router::ShouldTryPausing(const CallFacts& call, Duration cpu_cost, Duration latency) {
  if (!call.in_job || cpu_cost < kLeastWorthOffloading) return false;
  std::atomic<uint32_t>& calls = threads_[call.shard].job_calls_on_cpu;
  if (Bump(calls) < 64 * latency / cpu_cost) return false;
  calls.store(0, kRelaxed);
  return true;
}

Duration Router::CpuCost(size_t scheme) const {
  const Costs& costs = costs_.at(scheme);
  return costs.cpu_samples.load(kRelaxed) < kFirstCpuSamples ? 0ns : costs.cpu.load(kRelaxed);
}

bool Router::ShouldTimeCpu(size_t scheme) {
  return CpuCost(scheme) == 0ns || Bump(threads_[ThreadShard()].cpu_calls) % kCpuSampleEvery == 0;
}

void Router::RecordCpu(const CallFacts& call, Duration cost, Duration latency) {
  Costs& costs = CostsOf(call.scheme);
  cost = std::max<Duration>(cost, 1us);
  if (const Duration known = CpuCost(call.scheme); known != 0ns) {
    std::atomic<Duration>& in_crowd = CrowdCostsOf(call).cpu;
    if (in_crowd.load(kRelaxed) == 0ns) in_crowd.store(known, kRelaxed);
    Blend(in_crowd, latency, 8, 8);
    return Blend(costs.cpu, cost, 8, 8);
  }
  const Duration least = costs.cpu.load(kRelaxed);
  costs.cpu.store(least == 0ns ? cost : std::min(least, cost), kRelaxed);
  costs.cpu_samples.fetch_add(1, kRelaxed);
}

void Router::RecordDevice(const CallFacts& call, Duration until_answered, Duration until_resumed) {
  CrowdCosts& measured = CrowdCostsOf(call);
  measured.last_device.store(until_answered, kRelaxed);
  std::atomic<Duration>& latency = measured.device;
  if (latency.load(kRelaxed) == 0ns) return;
  // Where callers queue for cores, that wait would be longer still on the CPU, and it delays the
  // scheduler too. So there the estimate follows the quicker answers.
  if (call.crowd.queues()) return Blend(latency, until_answered, 4, 64);
  Blend(latency, until_resumed, 16, 32);
}

}  // namespace gpussl
