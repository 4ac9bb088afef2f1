// Assertions of the bounds that the kernels' comments derive. They cost nothing on a GPU.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// What the emulator has seen of the launch that this thread runs. The bounds are derived for sound
// keys and sound hardware, so a launch in which a result fails its check is excused. Any other
// launch that breaks one ends the process.
struct BoundsRecord {
  const char* broken = nullptr;
  bool excused = false;
};

#ifdef __CUDACC__

#define GPUSSL_ASSERT_BELOW(value, limit) static_cast<void>(0)
GPUSSL_DEVICE void ExcuseBounds() {}

#else

inline thread_local BoundsRecord bounds_record;

// Whether a bound holds is no secret, since it always does.
inline void AssertBelow(uint64_t value, uint64_t limit, const char* text) {
  if (!Declassify(value < limit)) [[unlikely]] {
    bounds_record.broken = text;
  }
}
#define GPUSSL_ASSERT_BELOW(value, limit) \
  ::gpussl::simt::AssertBelow(value, limit, #value " < " #limit " in " __FILE__)
inline void ExcuseBounds() { bounds_record.excused = true; }

#endif

}  // namespace gpussl::simt
