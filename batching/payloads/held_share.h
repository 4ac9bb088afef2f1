// What the CPU's threads do with messages whose keys the daemon holds: they hash and pad, wait for
// the daemon, and unpad.
#pragma once

#include "batching/payloads/slice.h"

namespace gpussl::payloads {

// HeldSliceWeight is that of each slice of such messages. They do not shrink towards the end, as
// others do, because each costs a round trip however short it is.
[[nodiscard]] uint64_t HeldSliceWeight(size_t messages, size_t threads);

// FinishThroughDaemon gives each message its output and its result, and counts it where the daemon
// says that it ran.
void FinishThroughDaemon(const Slice& slice, Counters& counters) noexcept;

}  // namespace gpussl::payloads
