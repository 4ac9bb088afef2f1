// How a payload's RSA operations are cut into launches, and which plan each launch takes. Nothing
// here reads a clock.
//
// A block of the wide plan fills a multiprocessor, so its blocks run in waves, and a wave of a few
// takes as long as a whole one. A payload therefore goes as whole waves of full blocks, and the
// rest in whichever way ends soonest: one more wave, whose blocks may have fewer rows and so be
// quicker, the other plans, or both.
#pragma once

#include <cstddef>
#include <span>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/rsa_device.h"

namespace gpussl {

// A payload's operations in the order in which they are launched. Those that are left over take the
// other plans.
struct RsaDivision {
  size_t in_whole_waves = 0;
  size_t in_last_wave = 0;
  int last_rows = 0;                   // Of each block of that wave.
  std::chrono::nanoseconds time = {};  // For all of them, on the idle device.
};
[[nodiscard]] RsaDivision DividePayload(const DeviceInfo& info, const RsaTuning& tuned, int size,
                                        size_t operations);

// Fewer tasks than this are not worth a launch of their own while others wait.
[[nodiscard]] size_t LeastRsaLaunch(const DeviceInfo& info);

// The launch that follows the first `done` of a payload's operations.
struct RsaPortion {
  size_t tasks;   // At most.
  int wide_rows;  // Or 0 for the other plans.
};
[[nodiscard]] RsaPortion PortionAfter(const DeviceInfo& info, const RsaTuning& tuned, int size,
                                      size_t operations, size_t done);

// WideIsQuicker returns whether enough neighbouring tasks share a key for blocks of up to `rows` to
// take less of the device's time than the throughput plan.
[[nodiscard]] bool WideIsQuicker(const DeviceInfo& info, int size, int rows,
                                 std::span<const rsa::Task> tasks);

}  // namespace gpussl
