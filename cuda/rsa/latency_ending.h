// The recombination and the check that end the latency plan. They take both blocks' findings, and
// need neither block's matrix.
//
// One faulty CRT result gives away the key, so the check trusts no share, and no other step of the
// recombination. It starts from the limbs of m that were read and the limbs of s that will be
// written. It passes only if s < n and if, modulo each prime, s is the root and m is its power. A
// block raised the root to that power, so a fault there makes it differ from m.
//
// Lanes:  every thread of the block must make each call.
// Secret: as in operation.h.
#pragma once

#include <cstdint>

#include "cuda/rsa/chain.h"
#include "cuda/rsa/convert.h"
#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/intrinsics.h"
#include "cuda/simt/warp_number.h"

namespace gpussl::rsa {

template <typename L>
struct EndingMemory {
  alignas(16) Findings findings;
  simt::Quad digits[L::kSlots / 4];  // Of the sum of the shares.
  Column columns[L::kResultLimbs];
  alignas(16) uint32_t output[L::kModulusLimbs];
  // Each warp of the check tests one quotient.
  simt::Quad quotients[kLatencyWarps][L::kSlots / 4];
  Column fractions[kLatencyWarps][L::kFractionLimbs];
};

template <typename L, typename Group>
class Ending {
 public:
  GPUSSL_DEVICE Ending(Group& group, const LatencyTables& tables, const KeyImage& key, Fault fault,
                       EndingMemory<L>& memory)
      : group_(group), tables_(tables), key_(key), fault_(fault), memory_(memory) {}

  // FormAndCheck leaves s in EndingMemory::output, and returns whether it may be released.
  GPUSSL_DEVICE bool FormAndCheck() {
    AddShares();
    group_.Barrier();
    SumColumns();
    group_.Barrier();
    ClearLowLimbs();
    group_.Barrier();
    if (warp() == 0) FormOutput();
    group_.Barrier();

    uint32_t wrong = DivideDifferences();
    if (warp() == 0) wrong |= ReachesModulus();
    group_.Barrier();
    wrong |= QuotientIsLarge();
    return !simt::Declassify(group_.AnyInBlock(wrong != 0));
  }

 private:
  using Digits = simt::Quad[L::kSlots / 4];
  static constexpr int kLaneLimbs = L::kResultLimbs / simt::kWarp + 1;
  using Wide = simt::WarpNumber<kLaneLimbs>;

  GPUSSL_DEVICE int thread() const { return group_.thread(); }
  GPUSSL_DEVICE int warp() const { return thread() / simt::kWarp; }
  GPUSSL_DEVICE int lane() const { return thread() % simt::kWarp; }
  GPUSSL_DEVICE uint32_t Damage(Fault stage) const {
    return fault_ == stage && thread() == 0 ? 1 : 0;
  }
  GPUSSL_DEVICE static uint32_t LimbOf(const uint32_t* number, int limb) {
    return limb >= 0 && limb < L::kModulusLimbs ? number[limb] : 0;
  }
  // Spread returns a modulus-sized number, moved up by `limbs`.
  GPUSSL_DEVICE Wide Spread(const uint32_t* number, int limbs) const {
    Wide x;
    GPUSSL_UNROLL
    for (int i = 0; i < kLaneLimbs; ++i) {
      x.limb[i] = LimbOf(number, lane() * kLaneLimbs + i - limbs);
    }
    return x;
  }

  // A share is below 2^40 p times 2^16 q, so their sum S is below 2^57 n, and below M / 2^16.
  GPUSSL_DEVICE void AddShares() {
    static_assert(L::kWholeBits >=
                  32 * L::kModulusLimbs + kLatencySpreadBits + kCrtWeightBits + 17);
    const Findings& findings = memory_.findings;
    for (int j = thread(); j < L::kSlots; j += kLatencyThreads) {
      const uint32_t share = findings.share[0][j] ^ Damage(Fault::kRecombination);
      memory_.digits[j / 4].word[j % 4] =
          Canonical(share + findings.share[1][j], tables_.by_slot[j].prime);
    }
  }

  // AddProducts adds each digit times one limb of its weight. A digit is below 2^30, so four
  // products sum to less than 2^64.
  template <typename Weights>
  GPUSSL_DEVICE static void AddProducts(const Digits& digits, const Weights& weights, int limb,
                                        ColumnSum& sum) {
    GPUSSL_UNROLL
    for (int four = 0; four < L::kSlots / 4; ++four) {
      const simt::Quad left = digits[four];
      const simt::Quad right = weights[four][limb];
      uint64_t part = 0;
      GPUSSL_UNROLL
      for (int i = 0; i < 4; ++i) {
        GPUSSL_ASSERT_BELOW(left.word[i], kLatencyUnit);
        part = Mad(left.word[i], right.word[i], part);
      }
      sum.Add(part);
    }
  }

  // SumColumns finds each limb's part of S = sum of digit_j * M_j - excess * M. Taking 2^30 for
  // each prime loses under 140 * 2^-kGapBits < 1 / 16 of the excess, so an offset of 1 / 2 rounds
  // exactly.
  GPUSSL_DEVICE void SumColumns() {
    constexpr uint32_t kOne = kLatencyUnit >> 8;
    uint32_t total = 0;
    for (int j = lane(); j < L::kSlots; j += simt::kWarp) {
      total += memory_.digits[j / 4].word[j % 4] >> 8;
    }
    total = group_.Sum(total) + kOne / 2;
    GPUSSL_ASSERT_BELOW((total - 7 * kOne / 16) % kOne, kOne / 16 + (kOne >> 16));
    GPUSSL_NO_UNROLL
    for (int limb = thread(); limb < L::kResultLimbs; limb += kLatencyThreads) {
      ColumnSum sum;
      sum.Add(Mad(total / kOne, tables_.minus_m[limb]));
      AddProducts(memory_.digits, tables_.cofactors, limb, sum);
      memory_.columns[limb] = sum.column();
    }
  }

  // ClearLowLimbs adds the multiple of n that makes S a multiple of 2^64. That is Montgomery's
  // reduction, and the quotient by 2^64 is below n + n / 128.
  GPUSSL_DEVICE void ClearLowLimbs() {
    const Column* const low = memory_.columns;
    const uint64_t bottom = low[0].word[0] | uint64_t{low[0].word[1] + low[1].word[0]} << 32;
    const uint64_t multiple =
        (0 - bottom) * InverseOfOdd(key_.modulus[0] | uint64_t{key_.modulus[1]} << 32);
    group_.Barrier();
    for (int limb = thread(); limb < L::kResultLimbs; limb += kLatencyThreads) {
      ColumnSum sum(memory_.columns[limb]);
      sum.Add(Mad(static_cast<uint32_t>(multiple), LimbOf(key_.modulus, limb)));
      sum.Add(Mad(static_cast<uint32_t>(multiple >> 32), LimbOf(key_.modulus, limb - 1)));
      memory_.columns[limb] = sum.column();
    }
  }

  // Lanes: one warp makes this call.
  GPUSSL_DEVICE void FormOutput() {
    const Wide modulus = Spread(key_.modulus, 2);
    Wide s = JoinColumns(group_, memory_.columns);
    simt::SubtractIfPossible(group_, s, modulus);
    if (fault_ == Fault::kFinalReduction) simt::Add(group_, s, modulus, 0);
    GPUSSL_UNROLL
    for (int i = 0; i < kLaneLimbs; ++i) {
      const int limb = lane() * kLaneLimbs + i - 2;
      const uint32_t damage = fault_ == Fault::kOutput && limb == 0 ? 1 : 0;
      if (limb >= 0 && limb < L::kModulusLimbs) memory_.output[limb] = s.limb[i] ^ damage;
    }
  }

  // Lanes: one warp makes this call.
  GPUSSL_DEVICE uint32_t ReachesModulus() const {
    Wide s = Spread(memory_.output, 0);
    return simt::SubtractIfPossible(group_, s, Spread(key_.modulus, 0));
  }

  // DivideDifferences divides m - power and s - root by each prime, modulo M. Zeros for the prime's
  // inverse would pass any test, so it returns other than 0 unless that inverse is right.
  GPUSSL_DEVICE uint32_t DivideDifferences() {
    const Findings& findings = memory_.findings;
    const int side = thread() % 2;
    const auto slot_of = [&](int word) {
      const int slot = word * kLatencyThreads / 2 + thread() / 2;
      return slot < L::kSlots ? slot : 0;
    };
    const ChainWords<L> x =
        WordsOfLimbs<L>(tables_, side == 0 ? findings.input : memory_.output, slot_of);
    uint32_t wrong = 0;
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) {
      const int j = slot_of(w);
      const LatencyConstants& constants = tables_.by_slot[j];
      const Prime prime = constants.prime;
      const uint32_t digit = Times(x.word[w], constants.to_digit, prime);
      GPUSSL_UNROLL
      for (int half = 0; half < 2; ++half) {
        const LatencyHalf& key = key_.latency[half];
        const uint32_t found = (side == 0 ? findings.power : findings.root)[half][j];
        const uint32_t quotient = Times(digit + prime.value - found, key.over_own[j], prime);
        wrong |= Times(Times(key.own[j], key.over_own[j], prime), 1, prime) ^ constants.one;
        if (w == 0 || j != 0) memory_.quotients[2 * side + half][j / 4].word[j % 4] = quotient;
      }
    }
    return wrong;
  }

  // QuotientIsLarge returns 0 in every lane only if the warp's difference is a multiple of its
  // prime p. Let P = 2^(32 kPrimeLimbs). The quotient w makes w * p the difference modulo M. So if
  // |w| < 3 M / (4 P), they are equal. A true quotient is below P or 2^40, which is far less.
  //
  // The sum of digit_j / m_j is w / M modulo 1. In units of 1 / (2^64 P), rounding the reciprocals
  // loses under 140 * 2^30 < 2^38, and the test is whether the sum is within 2^63 of 0. No coarser
  // one would do: an excess that is off by one makes w / M about 1 / p.
  //
  // Lanes: every lane of the warp must make this call.
  GPUSSL_DEVICE uint32_t QuotientIsLarge() {
    static_assert(L::kWholeBits >= 32 * L::kModulusLimbs + 2);
    auto& columns = memory_.fractions[warp()];
    GPUSSL_NO_UNROLL
    for (int limb = lane(); limb < L::kFractionLimbs; limb += simt::kWarp) {
      ColumnSum sum;
      sum.Add(limb == 0 ? uint64_t{1} << 63 : 0);
      AddProducts(memory_.quotients[warp()], tables_.reciprocals, limb, sum);
      columns[limb] = sum.column();
    }
    group_.WarpBarrier();
    const auto fraction = JoinColumns(group_, columns);
    constexpr int kEach = sizeof(fraction) / sizeof(uint32_t);
    uint32_t above = 0;
    GPUSSL_UNROLL
    for (int i = 0; i < kEach; ++i) above |= lane() * kEach + i < 2 ? 0 : fraction.limb[i];
    return above;
  }

  Group& group_;
  const LatencyTables& tables_;
  const KeyImage& key_;
  const Fault fault_;
  EndingMemory<L>& memory_;
};

}  // namespace gpussl::rsa
