// What the CPU's threads do with the messages that they take.
#pragma once

#include "batching/payloads/progress.h"
#include "batching/payloads/slice.h"

namespace gpussl::payloads {

// These give each message its output and its result, and count it under `reason`.
void FinishOnCpu(const Slice& slice, CpuReason reason, Counters& counters) noexcept;
void FinishOnCpu(Progress& message, CpuReason reason, Counters& counters) noexcept;

}  // namespace gpussl::payloads
