// Where a call should run under offload=auto. These functions read no clock, take no lock and see
// nothing secret.
#pragma once

#include <algorithm>
#include <optional>

#include "batching/stats/cpu_reason.h"
#include "batching/system/clock.h"

namespace gpussl {

// Roughly what it costs to pass a request to a scheduler and be woken with the answer.
inline constexpr Duration kHandOver = 40us;

// Callers that are in a private operation at the same time, and the cores that they would share.
// The jobs of one event loop share one.
struct Crowd {
  int callers = 1;
  int cores = 1;

  [[nodiscard]] constexpr bool queues() const { return callers > cores; }
};

// Callers that wait together share one device latency; on the CPU they would queue.
[[nodiscard]] constexpr Duration CpuWait(Duration cpu_cost, Crowd crowd) {
  return crowd.queues() ? cpu_cost * crowd.callers / crowd.cores : cpu_cost;
}

// BestLatency is the least that the device could take for `callers` at once.
[[nodiscard]] constexpr Duration BestLatency(Duration idle_latency, int width, int callers) {
  const int at_once = 2 * width;
  return idle_latency * std::max(callers, at_once) / at_once + kHandOver;
}

// WhyCpu returns nothing if the device should have the call. A cost of zero is one not known yet.
[[nodiscard]] constexpr std::optional<CpuReason> WhyCpu(Duration cpu_cost, Duration device_latency,
                                                        Crowd crowd) {
  if (cpu_cost == 0ns) return CpuReason::kMeasuring;
  // A tie goes to the CPU, where less can go wrong.
  if (cpu_cost < kHandOver || CpuWait(cpu_cost, crowd) < device_latency * 33 / 32) {
    return CpuReason::kCpuQuicker;
  }
  return std::nullopt;
}

}  // namespace gpussl
