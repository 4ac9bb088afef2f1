// The wide plan's way back from residues to limbs. Threads 2 i and 2 i + 1 take the halves of task
// i of their block.
//
// The halves leave u_p = 2^20 * m^d / q modulo p and u_q likewise, each below 2^17 times its prime.
// So T = 2^12 * (u_p * q + u_q * p) is 2^32 * m^d modulo n, and below 2^30 n. With k = T / n modulo
// 2^32, (T - k * n) / 2^32 is m^d modulo n, and lies between -n and n / 4.
//
// Secret: the numbers and the primes. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/wide_layout.h"
#include "cuda/simt/bounds.h"

namespace gpussl::rsa {

// AddProduct adds `word` times `limbs` to `sum`, and returns what does not fit.
template <int kLimbs>
GPUSSL_DEVICE uint32_t AddProduct(uint32_t (&sum)[kLimbs], const uint32_t* limbs, uint32_t word) {
  uint32_t carry = 0;
  GPUSSL_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    const uint64_t column = Mad(limbs[i], word, sum[i]) + carry;
    sum[i] = static_cast<uint32_t>(column);
    carry = static_cast<uint32_t>(column >> 32);
  }
  return carry;
}

// LimbsOfHalf sets `u`, which is zeros, to 2^12 times the number whose word j of base B is
// `word(j)`. By the Chinese remainder theorem that number is
//
//     sum of digit_j * B / b_j - excess * B,    excess = floor(sum of digit_j / b_j).
//
// Bounds: the fractions lose under 72 * 2^30 / 2^56, and the number is below B / 4. So an offset of
//         1 / 2 rounds exactly.
template <typename W, typename Word>
GPUSSL_DEVICE void LimbsOfHalf(const WideTables& tables, const Word& word,
                               uint32_t (&u)[W::kPrimeLimbs + 1]) {
  constexpr uint64_t kOne = uint64_t{1} << 56;
  uint64_t total = kOne / 2;
  GPUSSL_NO_UNROLL
  for (int j = 0; j < W::kResidues; ++j) {
    const WideResidue& constants = tables.by_residue[j];
    const uint32_t digit = Times(word(j), constants.to_digit, constants.b);
    total = Mad(digit, constants.fraction, total);
    AddProduct(u, tables.weights[j], digit);
  }
  GPUSSL_ASSERT_BELOW((total - 3 * kOne / 8) % kOne, kOne / 8 + kOne / 4);
  AddProduct(u, tables.weights[W::kResidues], static_cast<uint32_t>(total / kOne));
  GPUSSL_ASSERT_BELOW(u[W::kPrimeLimbs], 1U << (kWideSpreadBits + 32 - kWideFactorBits));
}

// JoinHalves writes the limbs of (T - k * n) / 2^32 to column `task`, and returns 1 if that is
// negative. Every lane of the warp must make this call.
template <typename W, typename Group>
GPUSSL_DEVICE uint32_t JoinHalves(Group& group, const KeyImage& key,
                                  const uint32_t (&u)[W::kPrimeLimbs + 1], WideRoom<W>& room) {
  const int half = group.thread() % 2;
  uint32_t product[W::kPrimeLimbs + 1] = {};  // What is left of u times the other prime.
  uint32_t k = 0;
  uint64_t multiple = 0;  // Of n: one limb, and the carry into the next.
  int64_t column = 0;
  GPUSSL_NO_UNROLL
  for (int limb = 0; limb <= W::kModulusLimbs; ++limb) {
    const uint32_t top =
        AddProduct(product, u, limb < W::kPrimeLimbs ? key.wide.halves[half].other_prime[limb] : 0);
    column += int64_t{product[0]} + group.Shuffle(product[0], group.thread() % simt::kWarp ^ 1);
    GPUSSL_UNROLL
    for (int i = 0; i < W::kPrimeLimbs; ++i) product[i] = product[i + 1];
    product[W::kPrimeLimbs] = top;

    if (limb == 0) k = static_cast<uint32_t>(column) * key.wide.modulus_inverse;
    multiple = Mad(k, limb < W::kModulusLimbs ? key.modulus[limb] : 0, multiple >> 32);
    column -= static_cast<uint32_t>(multiple);
    if (limb != 0 && half == 0) {
      room.limbs[limb - 1][group.thread() / 2] = static_cast<uint32_t>(column);
    }
    column >>= 32;
  }
  GPUSSL_ASSERT_BELOW(column + 1, 2);
  return static_cast<uint32_t>(-column);
}

// AddModulus adds `times` n to one task's limbs.
template <typename W>
GPUSSL_DEVICE void AddModulus(const KeyImage& key, uint32_t times, WideRoom<W>& room, int task) {
  uint64_t column = 0;
  GPUSSL_UNROLL_BY_8
  for (int limb = 0; limb < W::kModulusLimbs; ++limb) {
    column = Mad(key.modulus[limb], times, room.limbs[limb][task]) + (column >> 32);
    room.limbs[limb][task] = static_cast<uint32_t>(column);
  }
}

// ReachesModulus returns 0 if one task's limbs are below n, and else 1.
template <typename W>
GPUSSL_DEVICE uint32_t ReachesModulus(const KeyImage& key, const WideRoom<W>& room, int task) {
  uint64_t borrow = 0;
  GPUSSL_UNROLL_BY_8
  for (int limb = 0; limb < W::kModulusLimbs; ++limb) {
    borrow = (uint64_t{room.limbs[limb][task]} - key.modulus[limb] - borrow) >> 63;
  }
  return 1 - static_cast<uint32_t>(borrow);
}

}  // namespace gpussl::rsa
