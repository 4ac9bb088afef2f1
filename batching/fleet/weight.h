// What bounds the queues of relays and gateways.
#pragma once

#include <cstddef>

namespace gpussl::fleet {

// A request counts once, and once more for each 4 KiB of its input.
constexpr size_t WeightOf(size_t input_bytes) { return 1 + input_bytes / 4096; }
// A page of keys may be as long as the longest input.
inline constexpr size_t kListingWeight = 1024;

inline constexpr size_t kMostAtARelay = 16384;
inline constexpr size_t kMostForOneUser = kMostAtARelay / 2;
// These are for each of a gateway's threads. Once it is full, a host may still have a few.
inline constexpr size_t kMostForOneHost = kMostAtARelay;
inline constexpr size_t kMostAtAGateway = 65536;
inline constexpr size_t kAssuredToEachHost = 64;

}  // namespace gpussl::fleet
