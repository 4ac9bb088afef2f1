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

// ToResidue returns this thread's share of a number of kLimbs limbs. `scale` is the residue's
// constant for that length.
template <int kLimbs>
GPUSSL_DEVICE Residue ToResidue(const uint32_t* limbs, const ResidueConstants& constants,
                                Residue scale) {
  Residue x = {};
  GPUSSL_UNROLL_BY_8
  for (int i = 0; i < kLimbs; ++i) {
    x = {Absorb(x.a, limbs[i], constants.a), Absorb(x.b, limbs[i], constants.b)};
  }
  return {Reduce(Mad(x.a, scale.a), constants.a), Reduce(Mad(x.b, scale.b), constants.b)};
}

// A limb's share of a sum, which spills into the next two limbs.
struct Column {
  uint32_t word[3];
};

// ColumnSum adds up to 2^31 parts of a Column.
class ColumnSum {
 public:
  GPUSSL_DEVICE explicit ColumnSum(Column start = {})
      : low_(start.word[0]), high_(uint64_t{start.word[2]} << 32 | start.word[1]) {}

  GPUSSL_DEVICE void Add(uint64_t part) {
    low_ += static_cast<uint32_t>(part);
    high_ += part >> 32;
  }
  GPUSSL_DEVICE Column column() const {
    const uint64_t high = high_ + (low_ >> 32);
    return {{static_cast<uint32_t>(low_), static_cast<uint32_t>(high),
             static_cast<uint32_t>(high >> 32)}};
  }

 private:
  uint64_t low_, high_;
};

// SumColumn and JoinColumns find the number whose residue modulo each prime of both bases is
// digit * A * B / prime, by the Chinese remainder theorem.
//
// Bounds: each digit is below its prime, so eight products sum to less than 2^64. The number is
//         below 2^(32 kResultLimbs), and below A * B / 2^16.
template <typename S>
GPUSSL_DEVICE Column SumColumn(const Tables& tables, const uint32_t* digits, int limb) {
  constexpr uint32_t kOne = 1 << (kBaseBits - 3);
  ColumnSum column;
  // The sum overshoots by the whole part of the sum of digit / prime, times A * B. Taking 2^29 for
  // each prime loses under 144 * 2^-kGapBits < 1 / 16, so an offset of 1 / 2 rounds exactly.
  uint64_t total = kOne / 2;
  GPUSSL_UNROLL_BY_2
  for (int first = 0; first < 2 * S::kResidues; first += 16) {
    GPUSSL_UNROLL
    for (int eight = first; eight < first + 16; eight += 8) {
      uint64_t part = 0;
      uint32_t sum = 0;
      GPUSSL_UNROLL
      for (int i = 0; i < 8; ++i) {
        part = Mad(digits[eight + i], tables.weights[eight + i][limb], part);
        sum += digits[eight + i];
      }
      column.Add(part);
      total += sum >> 3;
    }
  }
  GPUSSL_ASSERT_BELOW((total - 7 * kOne / 16) % kOne, kOne / 16 + (kOne >> 16));
  column.Add(Mad(static_cast<uint32_t>(total / kOne), tables.weights[2 * S::kResidues][limb]));
  return column.column();
}

// Lanes: every lane of one warp must make this call.
template <int kLimbs, int kLaneLimbs = kLimbs / simt::kWarp + 1, typename Group>
GPUSSL_DEVICE simt::WarpNumber<kLaneLimbs> JoinColumns(Group& group,
                                                       const Column (&columns)[kLimbs]) {
  const int first = group.thread() % simt::kWarp * kLaneLimbs;
  simt::WarpNumber<kLaneLimbs> parts[3];
  GPUSSL_UNROLL
  for (int i = 0; i < 3 * kLaneLimbs; ++i) {
    const int limb = first + i / 3;
    const bool inside = limb >= i % 3 && limb < kLimbs;
    parts[i % 3].limb[i / 3] = inside ? columns[limb - i % 3].word[i % 3] : 0;
  }
  simt::Add(group, parts[0], parts[1], 0);
  simt::Add(group, parts[0], parts[2], 0);
  // The sum wraps, as the negative row expects.
  GPUSSL_UNROLL
  for (int i = 0; i < kLaneLimbs; ++i) {
    if (first + i >= kLimbs) parts[0].limb[i] = 0;
  }
  return parts[0];
}

}  // namespace gpussl::rsa
