// Times libssl's calls of libcrypto, by standing in for those functions.
#pragma once

#include <array>

#include "batching/common/system/clock.h"

namespace gpussl::test {

enum Part : uint8_t { kRsaPart, kKeyExchange, kHashing, kCipher, kParts };
using PartTimes = std::array<Duration, kParts>;

// While this is set, the calling thread's time in each part, by the clock, is added to it. Where
// one timed function calls another, the outer one has all the time.
inline thread_local PartTimes* part_times = nullptr;

}  // namespace gpussl::test
