// Exponentiation of numbers in Montgomery form, where `one` is the form of 1.
//
// Lanes:  every thread of the block must make each call, with the same `limbs`.
// Secret: the numbers, and the exponent of PrivatePowerByWindows.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// PublicPower returns base^exponent. `block_bits`, the OR of all the block's exponents, decides
// which multiplications happen.
template <typename Multiply>
GPUSSL_DEVICE Residue PublicPower(const Multiply& multiply, Residue one, Residue base,
                                  uint32_t exponent, uint32_t block_bits) {
  int bit = simt::BitWidth(block_bits | 1) - 1;
  Residue x = SelectIfEqual(exponent >> bit & 1, 1, base, one);
  GPUSSL_NO_UNROLL
  while (--bit >= 0) {
    x = multiply(x, x);
    if ((block_bits >> bit & 1) != 0) {
      x = multiply(x, SelectIfEqual(exponent >> bit & 1, 1, base, one));
    }
  }
  return x;
}

inline constexpr int kWindowBits = 4;
inline constexpr int kWindowEntries = 1 << kWindowBits;

// Two neighbouring powers, which move in one access.
struct alignas(16) PowerPair {
  Residue power[2];
};

// Shared memory for each thread's powers of its base.
template <typename S>
struct WindowTable {
  PowerPair pairs[kWindowEntries / 2][S::kThreads];
};

// OneOfFour reads two pairs, and returns the power that the low bits of `digit` name.
GPUSSL_DEVICE Residue OneOfFour(uint32_t digit, PowerPair low, PowerPair high) {
  return SelectIfEqual(digit & 2, 0, SelectIfEqual(digit & 1, 0, low.power[0], low.power[1]),
                       SelectIfEqual(digit & 1, 0, high.power[0], high.power[1]));
}

// PrivatePowerByWindows returns factor * base^exponent in all four numbers.
template <typename S, typename Group, typename Multiply>
GPUSSL_DEVICE Residue PrivatePowerByWindows(Group& group, const Multiply& multiply, Residue one,
                                            Residue factor, Residue base, const uint32_t* exponent,
                                            int limbs, WindowTable<S>& table) {
  const int thread = group.thread();
  table.pairs[0][thread] = {{one, base}};
  Residue x = base;
  GPUSSL_NO_UNROLL
  for (int entry = 2; entry < kWindowEntries; ++entry) {
    table.pairs[entry / 2][thread].power[entry % 2] = x = multiply(x, base);
  }

  x = one;
  GPUSSL_NO_UNROLL
  for (int limb = limbs - 1; limb >= 0; --limb) {
    const uint32_t bits = exponent[limb];
    GPUSSL_NO_UNROLL
    for (int shift = 32 - kWindowBits; shift >= 0; shift -= kWindowBits) {
      const uint32_t digit = bits >> shift & (kWindowEntries - 1);
      Residue power = {};
      // The whole table is read, a quarter of it beside each squaring.
      static_assert(kWindowBits == 4);
      GPUSSL_UNROLL
      for (uint32_t quarter = 0; quarter < 4; ++quarter) {
        const Residue candidate = OneOfFour(digit, table.pairs[2 * quarter][thread],
                                            table.pairs[2 * quarter + 1][thread]);
        power = quarter == 0 ? candidate : SelectIfEqual(digit / 4, quarter, candidate, power);
        x = multiply(x, x);
      }
      x = multiply(x, power);
    }
  }
  return multiply(x, factor);
}

}  // namespace gpussl::rsa
