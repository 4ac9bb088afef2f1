// What `gpussl check --pid` reads from a running process, which needs to do nothing for it.
#pragma once

#include <atomic>
#include <cstdint>

#include "batching/common/stats/counters.h"

namespace gpussl {

// A change to Beacon or to Counters needs a new version, which a new algorithm makes by itself.
inline constexpr uint32_t kBeaconVersion = 3 << 8 | kAlgorithmNames.size();

// Each process that has loaded the provider has one Beacon, in the module's writable data, where a
// reader finds it by its mark. It holds no secret.
struct Beacon {
  char mark[16] = "gpussl's beacon";
  uint32_t version = kBeaconVersion;
  // An address in that process. It is null in a forked child that has made no call yet.
  std::atomic<const Counters*> counters = nullptr;
};

}  // namespace gpussl
