// Where a call should run under offload=auto. These functions read no clock, take no lock and see
// nothing secret.
#pragma once

#include <algorithm>
#include <optional>

#include "batching/common/stats/cpu_reason.h"
#include "batching/common/system/clock.h"

namespace gpussl {

// The least time that it takes to pass a request to a scheduler and be woken with the answer.
inline constexpr Duration kHandOver = 10us;
// A hand-over can cost this much CPU time in all, so a cheaper operation is never offloaded.
inline constexpr Duration kLeastWorthOffloading = 40us;

// Callers that are in a private operation at the same time, and the cores that they would share.
// The jobs of one event loop share one.
struct Crowd {
  int callers = 1;
  int cores = 1;

  [[nodiscard]] constexpr bool queues() const { return callers > cores; }
};

// Measured times. Zero stands for one not known yet.
struct CpuCosts {
  Duration work = {};     // CPU time of one operation.
  Duration latency = {};  // Its time by the clock in this crowd, with waits for OpenSSL's locks.
};

// Callers that wait together share one device latency; on the CPU they would queue.
[[nodiscard]] constexpr Duration CpuWait(CpuCosts cpu, Crowd crowd) {
  if (crowd.queues()) return cpu.work * crowd.callers / crowd.cores;
  return cpu.latency != 0ns ? cpu.latency : cpu.work;
}

// BestLatency is the least that the device could take for `callers` at once.
[[nodiscard]] constexpr Duration BestLatency(Duration idle_latency, int width, int callers) {
  const int at_once = 2 * width;
  return idle_latency * std::max(callers, at_once) / at_once + kHandOver;
}

// WhyCpu returns nothing if the device should have the call.
[[nodiscard]] constexpr std::optional<CpuReason> WhyCpu(CpuCosts cpu, Duration device_latency,
                                                        Crowd crowd) {
  if (cpu.work == 0ns) return CpuReason::kMeasuring;
  // A tie goes to the CPU, where less can go wrong.
  if (cpu.work < kLeastWorthOffloading || CpuWait(cpu, crowd) < device_latency * 33 / 32) {
    return CpuReason::kCpuQuicker;
  }
  return std::nullopt;
}

}  // namespace gpussl
