// Keeps the measurements that the policy needs, and applies it.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "batching/calls/routing/other_work.h"
#include "batching/calls/routing/policy.h"
#include "batching/common/system/threads.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// What the router needs to know about one call.
struct CallFacts {
  size_t scheme = 0;  // Its index.
  bool in_job = false;
  int shard = 0;
  Crowd crowd;  // Set by Enter, and raised by the daemon's view of the host.
};

// Any thread may use a Router. Its figures are estimates, so an update lost to a race does no harm.
class Router {
 public:
  explicit Router(int cores) : cores_(cores) {}

  [[nodiscard]] int cores() const { return cores_.load(std::memory_order_relaxed); }
  void set_cores(int cores) { cores_.store(cores, std::memory_order_relaxed); }

  // Each Enter needs a Leave.
  void Enter(CallFacts& call);
  void Leave(const CallFacts& call);

  // WhyCpu returns nothing if a device that takes `idle_latency` for this key should have the call.
  // `lowest_batch` is the board's.
  [[nodiscard]] std::optional<CpuReason> WhyCpu(const CallFacts& call, Duration idle_latency,
                                                int width, Time now, uint32_t lowest_batch = 0);

  // CpuCost is zero until it has been measured.
  [[nodiscard]] Duration CpuCost(size_t scheme) const;
  [[nodiscard]] bool ShouldTimeCpu(size_t scheme);
  void RecordCpu(const CallFacts& call, Duration cost, Duration latency);
  // `until_answered` leaves out the time that the caller then took to run again.
  void RecordDevice(const CallFacts& call, Duration until_answered, Duration until_resumed);
  // RecordOtherWork takes the CPU time between a call of a caller that blocks and its next.
  void RecordOtherWork(size_t scheme, bool after_device, Duration work) {
    CostsOf(scheme).other_work.Record(after_device, work);
  }

 private:
  static constexpr int kCrowdClasses = 10;

  // Latencies for one scheme and one size of crowd. Zero stands for the best case.
  struct CrowdCosts {
    std::atomic<Duration> cpu, device;
    std::atomic<Duration> last_device;  // One call's, and no estimate.
    std::atomic<uint32_t> passed_over, retries;
    std::atomic<Time> last_reset;
  };

  struct Costs {
    std::atomic<Duration> cpu;
    std::atomic<uint32_t> cpu_samples;
    std::atomic<uint32_t> calls_since_probe;
    OtherWork other_work;
    // Crowds that would queue are measured differently, so they have classes of their own.
    std::array<CrowdCosts, kCrowdClasses> queueing, not_queueing;
  };

  struct alignas(64) ThreadState {
    std::atomic<int> jobs;         // In a call now.
    std::atomic<int> recent_jobs;  // The most that were lately.
    std::atomic<int> recent_age;
    std::atomic<uint32_t> cpu_calls;
    std::atomic<uint32_t> close_calls;
    std::atomic<uint32_t> job_calls_on_cpu;
  };

  [[nodiscard]] Costs& CostsOf(size_t scheme) { return costs_.at(scheme); }
  [[nodiscard]] CrowdCosts& CrowdCostsOf(const CallFacts& call);
  [[nodiscard]] bool ShouldProbe(const CallFacts& call, Duration cpu_cost, Duration between);
  [[nodiscard]] bool ShouldTryPausing(const CallFacts& call, Duration cpu_cost, Duration latency);

  std::atomic<int> cores_;
  std::array<Costs, kMostSchemes> costs_ = {};
  std::array<ThreadState, kThreadShards> threads_ = {};
  alignas(64) std::atomic<int> blocking_callers_ = 0;
};

}  // namespace gpussl
