// Arithmetic modulo one word-sized prime. The host and the kernels share it.
//
// Every value may be secret; the primes are public.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

using simt::Mad;

// The primes of the throughput plan are just below 2^kBaseBits.
inline constexpr int kBaseBits = 29;

// The primes of a base are the largest of their kind below a power of two. Each is within this
// many bits of it: m > 2^bits * (1 - 2^-kGapBits).
inline constexpr int kGapBits = 12;

struct Prime {
  uint32_t value;            // Below 2^30.
  uint32_t negated_inverse;  // Modulo 2^32.
};

// A number is held modulo the primes of two bases, whose products are A and B. A Residue is its
// share for one prime of each, a and b: `a` is x * 2^32, and `b` is x / (B / b), which is what a
// base extension sums. Neither word need be fully reduced.
struct alignas(8) Residue {
  uint32_t a, b;
};

// InverseOfOdd returns the inverse modulo 2^64. An odd number is its own in 3 bits, and each Newton
// step doubles that.
GPUSSL_PORTABLE constexpr uint64_t InverseOfOdd(uint64_t odd) {
  uint64_t inverse = odd;
  for (int step = 0; step < 5; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

// Reduce returns t / 2^32 modulo the prime, at most prime + t / 2^32.
GPUSSL_PORTABLE uint32_t Reduce(uint64_t t, Prime prime) {
  return static_cast<uint32_t>(
      Mad(static_cast<uint32_t>(t) * prime.negated_inverse, prime.value, t) >> 32);
}

// Canonical returns `word`, which is below twice the prime, fully reduced.
GPUSSL_PORTABLE uint32_t Canonical(uint32_t word, Prime prime) {
  const uint32_t less = word - prime.value;
  return less + (prime.value & (0U - (less >> 31)));
}

// Absorb takes in the next limb of a number, from the least significant up. After n limbs the
// result is the number / 2^(32 n) modulo the prime, and at most prime + 1.
GPUSSL_PORTABLE uint32_t Absorb(uint32_t so_far, uint32_t limb, Prime prime) {
  return Reduce(uint64_t{so_far} + limb, prime);
}

// Times returns x * y / 2^32 fully reduced, for x * y below 2^32 times the prime.
GPUSSL_PORTABLE uint32_t Times(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(Reduce(Mad(x, y), prime), prime);
}

GPUSSL_PORTABLE Residue SelectIfEqual(uint32_t x, uint32_t y, Residue yes, Residue no) {
  return {simt::SelectIfEqual(x, y, yes.a, no.a), simt::SelectIfEqual(x, y, yes.b, no.b)};
}

}  // namespace gpussl::rsa
