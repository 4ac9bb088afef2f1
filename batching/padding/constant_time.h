// Comparisons that yield a mask, all ones for true, and never branch.
#pragma once

#include <cstdint>

namespace gpussl::ct {

// The empty statement hides from the compiler that a mask has only two values.
inline uint32_t Opaque(uint32_t value) {
  asm("" : "+r"(value));
  return value;
}

inline uint32_t IsLess(uint32_t x, uint32_t y) {
  return Opaque(static_cast<uint32_t>((uint64_t{Opaque(x)} - y) >> 32));
}

inline uint32_t IsZero(uint32_t x) { return IsLess(x, 1); }

inline uint32_t Select(uint32_t mask, uint32_t yes, uint32_t no) {
  return (mask & yes) | (~mask & no);
}

}  // namespace gpussl::ct
