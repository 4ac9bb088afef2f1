// Which RSA plans a device offers, and how long their launches take.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "cuda/device/rsa_device.h"

namespace gpussl {

// KernelFor returns nothing for a plan that does not fit the device. The throughput plan fits every
// GPU of compute capability 8.0 or later.
[[nodiscard]] std::optional<Kernel> KernelFor(const Limits& limits, int size, rsa::Plan plan);

// BlocksOf is for the latency and throughput plans.
[[nodiscard]] constexpr int BlocksOf(rsa::Plan plan, int tasks) {
  return plan == rsa::Plan::kLatency ? 2 * tasks : (tasks + 1) / 2;
}

// ForEachSegment visits the tasks that share each pair of the wide plan's blocks.
void ForEachSegment(auto tasks, size_t most, const auto& visit) {
  while (!tasks.empty()) {
    size_t count = 1;
    while (count < std::min(most, tasks.size()) && tasks[count].key == tasks[0].key) ++count;
    visit(tasks.first(count));
    tasks = tasks.subspan(count);
  }
}

// PlanForCalls chooses between the latency and throughput plans, for a launch after which the
// device will have `in_flight` tasks. `throughput_from` is the tuned number, or 0.
[[nodiscard]] rsa::Plan PlanForCalls(const DeviceInfo& info, int size, size_t in_flight,
                                     uint32_t throughput_from);

// LaunchTime estimates the time from a launch's start to its last verdict, if it has the device to
// itself: one task's time, and that again for each further block that a multiprocessor gets. The
// estimate can be out by a factor of two, so a deadline takes a multiple of it, and adds the
// launches that are in flight beside this one.
[[nodiscard]] std::chrono::nanoseconds LaunchTime(const DeviceInfo& info, const rsa::Launch& launch,
                                                  std::chrono::nanoseconds one_task);

// This takes one task's time as it was measured when the device was opened.
[[nodiscard]] inline std::chrono::nanoseconds LaunchTime(const DeviceInfo& info,
                                                         const rsa::Launch& launch) {
  return LaunchTime(info, launch, info.latency[launch.size][static_cast<int>(launch.plan)]);
}

}  // namespace gpussl
