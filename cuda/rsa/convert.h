// Conversion between limbs and residues.
//
// Secret: the numbers. Public: the modulus.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/intrinsics.h"
#include "cuda/simt/warp_number.h"

namespace gpussl::rsa {

// ToResidue returns this thread's share of a number of kLimbs limbs. `scale` is the channel's
// constant for that length.
template <int kLimbs>
GPUSSL_DEVICE Residue ToResidue(const uint32_t* limbs, const Channel& channel, Residue scale) {
  Residue x = {};
  GPUSSL_UNROLL_BY_8
  for (int i = 0; i < kLimbs; ++i) {
    x = {Absorb(x.a, limbs[i], channel.a), Absorb(x.b, limbs[i], channel.b)};
  }
  return {Reduce(Mad(x.a, scale.a), channel.a), Reduce(Mad(x.b, scale.b), channel.b)};
}

// ToLimbs returns the number whose residue modulo each prime of both bases is digit * A * B /
// prime, by the Chinese remainder theorem.
//
// Bounds: each digit is below 2^31. The number is below A * B / 2^16.
// Lanes:  every lane of one warp must make this call.
template <typename S, typename Group>
GPUSSL_DEVICE simt::WarpNumber<S::kLaneLimbs> ToLimbs(Group& group, const Tables& tables,
                                                      const uint32_t* digits) {
  const int lane = group.thread() % simt::kWarp;
  uint64_t low[S::kLaneLimbs] = {};
  uint64_t high[S::kLaneLimbs] = {};
  const auto add_row = [&](int row, uint32_t digit) {
    GPUSSL_UNROLL
    for (int i = 0; i < S::kLaneLimbs; ++i) {
      const uint64_t product = Mad(digit, tables.weights[row][lane * S::kLaneLimbs + i]);
      low[i] += static_cast<uint32_t>(product);
      high[i] += product >> 32;
    }
  };

  // The sum overshoots by the whole part of the sum of digit / prime, times A * B. Taking 2^kBits
  // for each prime errs by under 1/64 in all, so an offset of 1/2 rounds exactly.
  uint64_t total = uint64_t{1} << (S::kBits - 1);
  GPUSSL_UNROLL_BY_8
  for (int row = 0; row < 2 * S::kResidues; ++row) {
    add_row(row, digits[row]);
    total += digits[row];
  }
  add_row(2 * S::kResidues, static_cast<uint32_t>(total >> S::kBits));

  simt::WarpNumber<S::kLaneLimbs> number;
  uint64_t carry = 0;  // Below 2^41, so it spans two limbs of the next lane.
  GPUSSL_UNROLL
  for (int i = 0; i < S::kLaneLimbs; ++i) {
    carry += low[i];
    number.limb[i] = static_cast<uint32_t>(carry);
    carry = (carry >> 32) + high[i];
  }
  if (lane == simt::kWarp - 1) carry = 0;  // The sum wraps, as the negative row expects.
  const int below = (lane + simt::kWarp - 1) % simt::kWarp;
  simt::WarpNumber<S::kLaneLimbs> carried = {};
  carried.limb[0] = group.Shuffle(static_cast<uint32_t>(carry), below);
  carried.limb[1] = group.Shuffle(static_cast<uint32_t>(carry >> 32), below);
  simt::Add(group, number, carried, 0);
  return number;
}

}  // namespace gpussl::rsa
