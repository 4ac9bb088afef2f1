// Comparisons that yield a mask, all ones for true, and never branch.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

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

// CopyIf copies where `mask` is set, and touches the same memory where it is not. The two may
// overlap if `to` is the lower.
inline void CopyIf(uint32_t mask, std::span<const uint8_t> from, uint8_t* to) {
  using Piece = uint32_t __attribute__((vector_size(16)));
  size_t i = 0;
  for (; i + sizeof(Piece) <= from.size(); i += sizeof(Piece)) {
    Piece yes;
    Piece no;
    std::memcpy(&yes, &from[i], sizeof(Piece));
    std::memcpy(&no, &to[i], sizeof(Piece));
    no = (yes & mask) | (no & ~mask);
    std::memcpy(&to[i], &no, sizeof(Piece));
  }
  for (; i < from.size(); ++i) to[i] = static_cast<uint8_t>(Select(mask, from[i], to[i]));
}

}  // namespace gpussl::ct
