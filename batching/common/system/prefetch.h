// Asks for memory before it is used.
#pragma once

#include <cstddef>

namespace gpussl {

// A scheduler's thread sets the top rate of calls. What it reads was just written by a caller or by
// the device, and without this it would wait for each cache line in turn.
inline void Prefetch(const void* start, size_t bytes) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(static_cast<const char*>(start) + at, /*for writing*/ 1);
  }
}

}  // namespace gpussl
