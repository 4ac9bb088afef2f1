// Additions and subtractions that pass a carry from one word to the next.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// A GPU's thread has one carry flag, so one chain must end before another begins, and no call of a
// function that is not inlined may come between. `first` begins a chain, and is known when
// compiling. A chain either adds or subtracts.
//
// Secret: the words and the carry.
class CarryChain {
 public:
  GPUSSL_DEVICE uint32_t Add(uint32_t x, uint32_t y, bool first = false) {
#ifdef __CUDACC__
    if (first) asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    if (!first) asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
#else
    const uint64_t sum = uint64_t{x} + y + (first ? 0 : carry_);
    carry_ = sum >> 32;
    return static_cast<uint32_t>(sum);
#endif
  }

  GPUSSL_DEVICE uint32_t Subtract(uint32_t x, uint32_t y, bool first = false) {
#ifdef __CUDACC__
    if (first) asm volatile("sub.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    if (!first) asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
#else
    const uint64_t difference = uint64_t{x} - y - (first ? 0 : carry_);
    carry_ = difference >> 63;
    return static_cast<uint32_t>(difference);
#endif
  }

  // AddProduct adds x * y to high:low. It is one instruction if those are a pair of registers.
  GPUSSL_DEVICE void AddProduct(uint32_t& low, uint32_t& high, uint32_t x, uint32_t y, bool first) {
#ifdef __CUDACC__
    if (first) asm volatile("mad.lo.cc.u32 %0, %1, %2, %0;" : "+r"(low) : "r"(x), "r"(y));
    if (!first) asm volatile("madc.lo.cc.u32 %0, %1, %2, %0;" : "+r"(low) : "r"(x), "r"(y));
    asm volatile("madc.hi.cc.u32 %0, %1, %2, %0;" : "+r"(high) : "r"(x), "r"(y));
#else
    const uint64_t sum = uint64_t{x} * y + low + (first ? 0 : carry_);
    low = static_cast<uint32_t>(sum);
    high = Add(high, static_cast<uint32_t>(sum >> 32), true);
#endif
  }

#ifndef __CUDACC__
 private:
  uint64_t carry_ = 0;
#endif
};

}  // namespace gpussl::simt
