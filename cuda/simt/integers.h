// Signed and 64-bit arithmetic for one thread, and tables of constants. Unless it says otherwise,
// each function may be given secrets.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

// A table that all lanes read at one index goes in constant memory, and any other in global memory.
#ifdef __CUDACC__
#define GPUSSL_OUTLINED __device__ __noinline__
#define GPUSSL_COMMON_TABLE static __constant__ const
#define GPUSSL_LANES_TABLE static __device__ const
#else
#define GPUSSL_OUTLINED __attribute__((noinline))
#define GPUSSL_COMMON_TABLE inline constexpr
#define GPUSSL_LANES_TABLE inline constexpr
#endif

namespace gpussl::simt {

// SignedMad returns x * y + z. Written as a carry pair, it compiles to one GPU instruction.
GPUSSL_PORTABLE int64_t SignedMad(int32_t x, int32_t y, int64_t z) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .s32 lo, hi; mov.b64 {lo, hi}, %0; mad.lo.cc.s32 lo, %1, %2, lo; "
      "madc.hi.s32 hi, %1, %2, hi; mov.b64 %0, {lo, hi}; }"
      : "+l"(z)
      : "r"(x), "r"(y));
  return z;
#else
  return int64_t{x} * y + z;
#endif
}

// These two return x * y / 2^32, rounded down.
GPUSSL_PORTABLE int32_t SignedHighProduct(int32_t x, int32_t y) {
#ifdef __CUDA_ARCH__
  return __mulhi(x, y);
#else
  return static_cast<int32_t>(int64_t{x} * y >> 32);
#endif
}

GPUSSL_PORTABLE uint32_t HighProduct(uint32_t x, uint32_t y) {
#ifdef __CUDA_ARCH__
  return __umulhi(x, y);
#else
  return static_cast<uint32_t>(uint64_t{x} * y >> 32);
#endif
}

GPUSSL_PORTABLE uint32_t Smaller(uint32_t x, uint32_t y) {
#ifdef __CUDA_ARCH__
  return min(x, y);
#else
  return y ^ ((x ^ y) & static_cast<uint32_t>((uint64_t{x} - y) >> 32));
#endif
}

GPUSSL_PORTABLE uint32_t Larger(uint32_t x, uint32_t y) {
#ifdef __CUDA_ARCH__
  return max(x, y);
#else
  return x ^ y ^ Smaller(x, y);
#endif
}

// Settled keeps the GPU's compiler from working `word` out again for each of its uses.
GPUSSL_PORTABLE uint32_t Settled(uint32_t word) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
  return word;
}

// RotateLeft64 takes a public distance below 64.
GPUSSL_PORTABLE uint64_t RotateLeft64(uint64_t x, int by) {
#ifdef __CUDA_ARCH__
  const auto low = static_cast<uint32_t>((by & 32) != 0 ? x >> 32 : x);
  const auto high = static_cast<uint32_t>((by & 32) != 0 ? x : x >> 32);
  return uint64_t{__funnelshift_l(low, high, by)} << 32 | __funnelshift_l(high, low, by);
#else
  return x << by | x >> (-by & 63);
#endif
}

// Xor3 keeps the GPU's compiler from sharing b ^ c between calls, which costs more than it saves.
GPUSSL_PORTABLE uint64_t Xor3(uint64_t a, uint64_t b, uint64_t c) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .b32 a<2>, b<2>, c<2>; mov.b64 {a0, a1}, %0; mov.b64 {b0, b1}, %1; "
      "mov.b64 {c0, c1}, %2; lop3.b32 a0, a0, b0, c0, 0x96; lop3.b32 a1, a1, b1, c1, 0x96; "
      "mov.b64 %0, {a0, a1}; }"
      : "+l"(a)
      : "l"(b), "l"(c));
  return a;
#else
  return a ^ b ^ c;
#endif
}

// CountOnes takes a public word.
GPUSSL_PORTABLE int CountOnes(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// NthOne returns the position of the set bit that has `n` set bits below it. Both are public.
GPUSSL_PORTABLE int NthOne(uint32_t word, int n = 0) {
  GPUSSL_NO_UNROLL
  for (; n > 0; --n) word &= word - 1;
  return BitWidth(word & (0 - word)) - 1;
}

// SetBits sets bits of a word in device memory, atomically. It orders nothing.
GPUSSL_PORTABLE void SetBits(uint32_t& word, uint32_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(&word, bits);
#else
  __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED);
#endif
}

}  // namespace gpussl::simt
