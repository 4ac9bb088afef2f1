// How long a kind of launch takes on the idle device, as real launches show it.
#pragma once

#include <algorithm>

#include "batching/common/system/clock.h"

namespace gpussl {

// Whatever disturbs a launch only makes it seem longer. So the estimate falls at once to a quicker
// one, and rises only slowly, and only with launches that had the device to themselves.
[[nodiscard]] constexpr Duration FollowLatency(Duration estimate, Duration seen, bool alone) {
  constexpr int kRiseShare = 32;
  if (seen < estimate) return seen;
  return alone ? estimate + std::min(seen - estimate, estimate) / kRiseShare : estimate;
}

}  // namespace gpussl
