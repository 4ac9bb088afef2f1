// Which RSA plans a device offers, and which one a launch takes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cuda/device/rsa_device.h"

namespace gpussl {

// Offers returns whether a plan fits the device and is of use there. The throughput plan fits every
// GPU of compute capability 8.0 or later.
[[nodiscard]] bool Offers(const Limits& limits, DeviceUse use, int size, rsa::Plan plan);

// SharedBytesInUse is the most shared memory that a plan's kernels hold on one multiprocessor.
[[nodiscard]] int SharedBytesInUse(const Limits& limits, int size, rsa::Plan plan);

// WorkspaceBytes is the device memory that a stream needs, for any launch of up to `tasks`.
[[nodiscard]] size_t WorkspaceBytes(DeviceUse use, int tasks);

// FillsWideBlocks returns whether enough neighbouring tasks share a key for the wide plan to beat
// the throughput plan.
[[nodiscard]] bool FillsWideBlocks(int size, std::span<const rsa::Task> tasks);

// Arrange prepares a launch of the wide plan: it gives each task its place, and returns how many
// segments they make. A launch with more than the workspace holds becomes one of the throughput
// plan.
using Segments = std::array<rsa::Segment, rsa::kWidePairs>;
[[nodiscard]] int Arrange(rsa::Launch& launch, std::span<rsa::Task> tasks, Segments& segments);

// PlanForCalls chooses between the latency and throughput plans, for a launch after which the
// device will have `in_flight` tasks. `throughput_from` is the tuned number, or 0.
[[nodiscard]] rsa::Plan PlanForCalls(const DeviceInfo& info, int size, size_t in_flight,
                                     uint32_t throughput_from);

}  // namespace gpussl
