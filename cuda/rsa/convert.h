// Conversion between limbs and residues.
//
// Secret: the numbers. Public: the modulus.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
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

// FromLatencyBase returns this thread's share of the number that has these digits n_i * y_i in the
// latency plan's base, by the equation at the top of reducer.h.
//
// Bounds: each digit is below 2^31, so eight products sum to less than 2^63. The number is below
//         M / 2^16. Taking 2^30 for each prime loses under 288 * 2^-kGapBits < 1 / 8 of the excess.
// Lanes:  every lane of the warp must make this call. Numbers n and n + 2 bring the same digits,
//         and each sums half of them.
template <typename S, typename Group>
GPUSSL_DEVICE Residue FromLatencyBase(Group& group, const Tables& tables, const uint32_t* digits) {
  constexpr int kShare = LatencyShape<S::kIndex>::kResidues / 2;
  constexpr uint32_t kOne = 1 << (kLatencyBits - 8);
  const int residue = group.thread() / kNumbers;
  const int start = group.thread() / 2 % 2 * kShare;
  const Channel& channel = tables.channels[residue];
  uint32_t total = kOne / 4;
  uint64_t a = 0;
  uint64_t b = 0;
  GPUSSL_UNROLL
  for (int first = 0; first < kShare; first += 8) {
    uint64_t part_a = 0;
    uint64_t part_b = 0;
    GPUSSL_UNROLL
    for (int i = 0; i < 8; ++i) {
      const uint32_t digit = digits[start + first + i];
      const Residue weight = tables.from_latency[start + first + i][residue];
      part_a = Mad(digit, weight.a, part_a);
      part_b = Mad(digit, weight.b, part_b);
      total += digit >> 8;
    }
    a += Reduce(part_a, channel.a);
    b += Reduce(part_b, channel.b);
  }

  const int other = group.thread() % simt::kWarp ^ 2;
  total += group.Shuffle(total, other);
  GPUSSL_ASSERT_BELOW((total - 3 * kOne / 8) % kOne, kOne / 8 + (kOne >> 16));
  const Residue minus_m = tables.from_latency[2 * kShare][residue];
  const uint32_t excess = start == 0 ? total / kOne : 0;
  const auto whole = [&](uint64_t sum, uint32_t minus, Prime prime) {
    const uint32_t half = Canonical(Reduce(sum + Reduce(Mad(excess, minus), prime), prime), prime);
    return half + group.Shuffle(half, other);
  };
  return {whole(a, minus_m.a, channel.a), whole(b, minus_m.b, channel.b)};
}

// ToLimbs returns the number whose residue modulo each prime of both bases is digit * A * B /
// prime, by the Chinese remainder theorem.
//
// Bounds: each digit is below three times its prime. The number is below A * B / 2^16.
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
  // for each prime loses under 3 * 144 * 2^-kGapBits < 1 / 8, so an offset of 1 / 2 rounds exactly.
  uint64_t total = uint64_t{1} << (S::kBits - 1);
  GPUSSL_UNROLL_BY_8
  for (int row = 0; row < 2 * S::kResidues; ++row) {
    add_row(row, digits[row]);
    total += digits[row];
  }
  GPUSSL_ASSERT_BELOW((total - (3 << (S::kBits - 3))) % (1 << S::kBits),
                      (1 << (S::kBits - 3)) + (1 << (S::kBits - 16)));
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
