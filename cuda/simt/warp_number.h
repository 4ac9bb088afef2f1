// Positional integers spread over one warp.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// Lane i holds limbs kLimbs * i and up, least significant first.
template <int kLimbs>
struct WarpNumber {
  uint32_t limb[kLimbs];
};

// Add sets `a` to a + b + carry_in and returns the carry out of the whole sum.
//
// Bounds: `carry_in` and the result are 0 or 1, and the same in every lane.
// Lanes:  every lane of the warp must make this call.
// Secret: everything. Nothing here chooses a branch, an address or a lane.
template <typename Group, int kLimbs>
GPUSSL_DEVICE uint32_t Add(Group& group, WarpNumber<kLimbs>& a, const WarpNumber<kLimbs>& b,
                           uint32_t carry_in) {
  uint64_t sum = 0;
  uint32_t ones = ~0U;
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    sum = (sum >> 32) + a.limb[i] + b.limb[i];
    a.limb[i] = static_cast<uint32_t>(sum);
    ones &= a.limb[i];
  }
  // No lane both generates and propagates a carry, so one addition ripples them all. Bit i of
  // `carries` is the carry into lane i.
  const uint64_t generates = group.Ballot((sum >> 32) != 0);
  const uint64_t propagates = group.Ballot(ones == ~0U);
  const uint64_t carries = ((generates << 1 | carry_in) + propagates) ^ propagates;

  sum = (carries >> (group.thread() % kWarp) & 1) << 32;
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    sum = (sum >> 32) + a.limb[i];
    a.limb[i] = static_cast<uint32_t>(sum);
  }
  return static_cast<uint32_t>(carries >> kWarp);
}

// SubtractIfPossible subtracts `b` from `a` if a >= b, and returns 1 if it did, else 0. Its
// contract is Add's.
template <typename Group, int kLimbs>
GPUSSL_DEVICE uint32_t SubtractIfPossible(Group& group, WarpNumber<kLimbs>& a,
                                          const WarpNumber<kLimbs>& b) {
  WarpNumber<kLimbs> difference;
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) difference.limb[i] = ~b.limb[i];
  const uint32_t fits = Add(group, difference, a, 1);
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    a.limb[i] = SelectIfEqual(fits, 1, difference.limb[i], a.limb[i]);
  }
  return fits;
}

// LoadShifted returns `limbs` << shift, for a public shift below 32. `limbs` has an entry for
// every limb of the result.
template <int kLimbs, typename Group>
GPUSSL_DEVICE WarpNumber<kLimbs> LoadShifted(Group& group, const uint32_t* limbs, int shift) {
  const int first = group.thread() % kWarp * kLimbs;
  uint64_t pair = first == 0 ? 0 : uint64_t{limbs[first - 1]} << 32;
  WarpNumber<kLimbs> result;
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    pair = pair >> 32 | uint64_t{limbs[first + i]} << 32;
    result.limb[i] = static_cast<uint32_t>(pair >> (32 - shift));
  }
  return result;
}

}  // namespace gpussl::simt
