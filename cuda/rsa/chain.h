// A chain of multiplications modulo a prime p, each with one matrix product and one barrier, for
// the latency plan.
//
// A number is held modulo the R primes m_i of a single base, whose product is M. The base is large
// enough for a product z of two or three numbers, so z is formed word by word. Let M_i = M / m_i
// and y_i = z / (n_i * M_i) modulo m_i, where n_i is 1 or 2. By the Chinese remainder theorem,
//
//     z = sum of n_i * y_i * M_i - excess * M,    excess = floor(sum of n_i * y_i / m_i).
//
// Replacing each M_i by c_i = M_i mod p, and -M by p - (M mod p), leaves a short number x that is
// congruent to z. Its residues are one product of the y_i with the matrix of the n_i * c_i modulo
// each m_j, which stays in registers. A further row, of the n_i, yields the excess.
//
// Scales. The word of x is x * s_j modulo m_j, where s_j is a square or cube root of
// 2^(32 (radix - 1)) / (n_j * M_j). So the Montgomery product of `radix` words is already y_j. The
// primes are 11 modulo 24: everything has a cube root, and either a number or its half a square
// root, which is what n_j is for.
//
// Time. An mma holds its scheduler for six cycles, and integer instructions do not overlap it. So a
// step costs what its busiest scheduler issues, and four warps take equal shares of the matrix.
//
// Words. U is 2^30. A word's sum is below 2^62 + 2^55: see Join. So a word is below 2.01 U, a
// product of two or three is below 2.02 U, and the top byte of a y_i is at most 129.
//
// Numbers. R <= 140, so the sum of the n_i * y_i is below 566 U and the excess below 567. Then
// x < (566 U + 567) p < 2^40 p, and LatencyShape makes z < M / 4 for any such factors.
//
// Lanes:  every thread of the block must make each call.
// Secret: the numbers, the digits and the key's words. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/chain_exchange.h"
#include "cuda/rsa/chain_matrix.h"
#include "cuda/rsa/latency_layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/exchange.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// One thread's words of a number.
template <typename L>
struct ChainWords {
  uint32_t word[L::kOwned];
};

// WordsOfLimbs returns a modulus-sized number's words, below 1.26 U, at each slot_of(word).
template <typename L, typename SlotOf>
GPUSSL_DEVICE ChainWords<L> WordsOfLimbs(const LatencyTables& tables, const uint32_t* limbs,
                                         const SlotOf& slot_of) {
  ChainWords<L> x = {};
  Prime primes[L::kOwned];
  uint32_t scales[L::kOwned];
  GPUSSL_UNROLL
  for (int w = 0; w < L::kOwned; ++w) {
    primes[w] = tables.by_slot[slot_of(w)].prime;
    scales[w] = tables.by_slot[slot_of(w)].limb_scale;
  }
  GPUSSL_UNROLL_BY_8
  for (int i = 0; i < L::kModulusLimbs; ++i) {
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) x.word[w] = Absorb(x.word[w], limbs[i], primes[w]);
  }
  GPUSSL_UNROLL
  for (int w = 0; w < L::kOwned; ++w) x.word[w] = Reduce(Mad(x.word[w], scales[w]), primes[w]);
  return x;
}

// A block works on two numbers. Lane 4 r + 2 n + h sums half h of every y_i of number n, for row r
// of each group. Then it trades with its neighbour, and ends with the words that SlotMap gives it.
template <typename L, typename Group>
class Chain {
 public:
  using Words = ChainWords<L>;

  GPUSSL_DEVICE Chain(Group& group, const LatencyTables& tables, const LatencyHalf& key,
                      ChainBuffers<L>& buffers)
      : group_(group), matrix_(group.thread(), tables, key), exchange_(group, buffers) {
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) {
      const int j = slot(w);
      const LatencyConstants& constants = tables.by_slot[j];
      const uint32_t* const powers =
          constants.powers + (w < 2 ? 2 * half() : 1 + half() + row() % 2);
      one_.word[w] = constants.one;
      owned_[w] = {.prime = constants.prime,
                   .weights = {powers[0], powers[w < 2 ? 2 : 1]},
                   .minus_m = Entry(1 + key.quotients[j / 4].word[j % 4], key.own[j],
                                    constants.powers[5], constants.prime)};
    }
  }

  GPUSSL_DEVICE int number() const { return group_.thread() / 2 % 2; }
  GPUSSL_DEVICE int slot(int word) const { return SlotMap::OfWord(group_.thread(), word); }
  GPUSSL_DEVICE const Words& one() const { return one_; }

  // Other returns the same words of the other number.
  GPUSSL_DEVICE Words Other(const Words& x) const { return simt::SwapLanes(group_, x, 2); }

  // Either returns `zero` in the lanes of number 0, and `one` in those of number 1.
  GPUSSL_DEVICE Words Either(Words zero, const Words& one) const {
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) zero.word[w] = number() != 0 ? one.word[w] : zero.word[w];
    return zero;
  }

  // WithExtraExcess returns what a step would have, in place of x, with an excess one too large.
  // Tests inject that fault.
  GPUSSL_DEVICE Words WithExtraExcess(Words x) const {
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) {
      const Prime prime = owned_[w].prime;
      x.word[w] = Canonical(x.word[w], prime) + Reduce(owned_[w].minus_m, prime);
    }
    return x;
  }

  // Multiply returns a number below 2^40 p that is congruent to x * y, which is below M / 4.
  GPUSSL_DEVICE Words Multiply(const Words& x, const Words& y) {
    Columns columns;
    exchange_.Restart();
    exchange_.Publish(Product(x, y, one_).word, columns);
    group_.Barrier();
    exchange_.Gather(columns);
    group_.Barrier();
    return Step(columns);
  }

  // Raise takes a base in number 0 and a factor in number 1, and returns factor * base^exponent in
  // number 1. `digits` is called for the exponent's `count` digits from the lowest up, and once
  // more.
  //
  // Number 0 is raised to the radix at each step, and number 1 gathers the result one step behind,
  // which keeps the choice off the critical path. So the first step only reduces the factor, which
  // may be as large as a product.
  template <typename Digits>
  GPUSSL_DEVICE Words Raise(Words x, int count, Digits digits) {
    Columns columns;
    Words first = one_;
    Words second = one_;
    Words power;
    const auto publish = [&] {
      exchange_.Publish(Product(x, Either(x, first), Either(x, second)).word, columns);
      power = Other(x);
      group_.Barrier();
    };
    // The loop turns at the barrier, where its branch runs while the warp's own y_i load.
    exchange_.Restart();
    publish();
    int step = 0;
    GPUSSL_NO_UNROLL
    do {
      exchange_.Gather(columns);
      const uint32_t digit = digits(step);
      GPUSSL_UNROLL
      for (int w = 0; w < L::kOwned; ++w) {
        first.word[w] = simt::SelectIfEqual(digit, 0, one_.word[w], power.word[w]);
        second.word[w] = simt::SelectIfEqual(digit, 2, power.word[w], one_.word[w]);
      }
      x = Step(columns);
      publish();
    } while (step++ != count);
    return x;
  }

 private:
  using Matrix = ChainMatrix<L>;
  using Columns = typename ChainExchange<L, Group>::Columns;
  static constexpr uint64_t kWordLimit = uint64_t{1} << 32;

  struct Owned {
    Prime prime;
    uint32_t weights[2];  // See Join and TailWord.
    uint32_t minus_m;     // The word of p - (M mod p), times 2^32.
  };

  // A tile's share of a sum is low + 2^16 * high.
  struct Part {
    uint32_t low, high;
  };

  // For each of a thread's first two words, a sum of an even or an odd group.
  struct Sums {
    uint64_t sum[2];
  };

  GPUSSL_DEVICE int row() const { return group_.thread() % simt::kWarp / 4; }
  GPUSSL_DEVICE int half() const { return group_.thread() % 2; }

  // Product returns the y_j of x * first * second. Where steps square, it leaves `second` out.
  GPUSSL_DEVICE Words Product(Words x, const Words& first, const Words& second) const {
    GPUSSL_UNROLL
    for (int w = L::kOwned - 1; w >= 0; --w) {
      uint32_t& y = x.word[w];
      GPUSSL_ASSERT_BELOW(y, kLatencyUnit / 100 * 201);
      y = Reduce(Mad(y, first.word[w]), owned_[w].prime);
      if constexpr (L::kRadix == 3) y = Reduce(Mad(y, second.word[w]), owned_[w].prime);
      GPUSSL_ASSERT_BELOW(y, kLatencyUnit / 100 * 202);
    }
    return x;
  }

  // Step returns the words of x.
  GPUSSL_DEVICE Words Step(const Columns& columns) const {
    simt::SumFragment tiles[L::kTiles] = {};
    group_.template MmaChain<L::kWords>(tiles, matrix_.tiles, columns);

    // Collect shifts the offset up to 2^13, which is a half: see Excess.
    const Part part = Collect(tiles[0], row() == SlotMap::kCountsRow ? 1 << 5 : 0);
    const uint32_t excess = Excess(part);
    Words x;
    uint64_t halves[4] = {};
    if constexpr (L::kTail) {
      x.word[2] = TailWord(part, excess);
    } else {
      // Only the even rows come by a word. The others' slots are holes.
      halves[L::kShort] = HalfSum(part, simt::SwapLanes(group_, part, 4));
    }
    GPUSSL_UNROLL
    for (int group = L::kShort - 1; group >= 0; --group) {
      halves[group] = HalfSum(Collect(tiles[Matrix::TileOf(group, 0)]),
                              Collect(tiles[Matrix::TileOf(group, 1)]));
    }
    Join({{halves[0], halves[2]}}, {{halves[1], halves[3]}}, excess, x);
    return x;
  }

  // MostLow bounds Part::low for a half of each entry whose upper byte is at most `upper`.
  GPUSSL_DEVICE static constexpr uint64_t MostLow(uint64_t upper) {
    return L::kResidues * 255 * (255 + 256 * (255 + upper));
  }

  // Collect takes the four sums of products of two bytes of each entry with two of each y_i.
  GPUSSL_DEVICE static Part Collect(const simt::SumFragment& tile, uint32_t offset = 0) {
    static_assert(MostLow(Matrix::kMostOfByte1) < kWordLimit);
    const uint32_t middle = tile.word[1] + tile.word[2] + offset;
    GPUSSL_ASSERT_BELOW(Mad(middle, 256, tile.word[0]), kWordLimit);
    return {tile.word[0] + (middle << 8), tile.word[3]};
  }

  // HalfSum returns bottom + 2^16 * top, which is below R * 2^16 * 2.375 U < 2^55. For the low half
  // of each y_i, that is. The high halves are smaller.
  GPUSSL_DEVICE static uint64_t HalfSum(Part bottom, Part top) {
    static_assert(L::kResidues * 255 * 255 + MostLow(Matrix::kMostOfByte3) < kWordLimit);
    GPUSSL_ASSERT_BELOW(uint64_t{bottom.high} + top.low, kWordLimit);
    return (uint64_t{bottom.high + top.low} << 16) + (uint64_t{top.high} << 32 | bottom.low);
  }

  // Excess takes the sum of the n_i times the high halves of the y_i, in which 2^14 stands for 1.
  // The low halves lose under 280 / 2^14, and taking U for each prime under 566 * 2^-kGapBits: less
  // than 3 / 16 in all. z / M adds less than 1 / 4, so an offset of 1 / 2 rounds exactly.
  GPUSSL_DEVICE uint32_t Excess(Part part) const {
    constexpr uint32_t kOne = kLatencyUnit >> 16;
    const uint32_t sum = group_.Shuffle(part.low, 4 * SlotMap::kCountsRow + 2 * number() + 1);
    GPUSSL_ASSERT_BELOW((sum - 5 * kOne / 16) % kOne, 7 * kOne / 16);
    return sum / kOne;
  }

  // Join takes this lane's halves of the even and the odd groups' sums, and sets its own groups'
  // words. It weighs the half that it keeps, by 2^16 if h is 1 and else by 2^-16, while the other
  // is on its way. So the even groups' entries carry a factor of 2^16.
  //
  // The low word of what it keeps brings under 2^62. Its high word brings under 2^52.4, the other
  // half under 2^54.4, and the excess under 2^40.
  GPUSSL_DEVICE void Join(const Sums& even, const Sums& odd, uint32_t excess, Words& x) const {
    const auto by_half = [&](uint64_t zero, uint64_t one) { return half() != 0 ? one : zero; };
    const Sums got = simt::SwapLanes(
        group_, Sums{{by_half(odd.sum[0], even.sum[0]), by_half(odd.sum[1], even.sum[1])}}, 1);
    GPUSSL_UNROLL
    for (int w = 1; w >= 0; --w) {
      const Owned& owned = owned_[w];
      const uint64_t kept = by_half(even.sum[w], odd.sum[w]);
      uint64_t sum = Mad(static_cast<uint32_t>(kept), owned.weights[0], Mad(excess, owned.minus_m));
      sum = Mad(static_cast<uint32_t>(kept >> 32), owned.weights[1], sum) + got.sum[w];
      GPUSSL_ASSERT_BELOW(sum, (uint64_t{1} << 62) + (uint64_t{1} << 55));
      x.word[w] = Reduce(sum, owned.prime);
    }
  }

  // TailWord adds the parts of the four lanes that share a residue of the tail. Their low words
  // have the weights 1, 2^16, 2^16 and 2^32, which is under 2^20 by kGapBits. Their high words are
  // below 2^23.2, and only one has a weight above 2^20. So the sum is below 2^54.
  GPUSSL_DEVICE uint32_t TailWord(Part part, uint32_t excess) const {
    const Owned& owned = owned_[L::kOwned - 1];
    uint64_t sum = Mad(part.low, owned.weights[0], Mad(part.high, owned.weights[1]));
    sum += simt::SwapLanes(group_, sum, 4);
    sum += simt::SwapLanes(group_, sum, 1);
    GPUSSL_ASSERT_BELOW(sum, uint64_t{1} << 54);
    return Reduce(Mad(excess, owned.minus_m, sum), owned.prime);
  }

  Group& group_;
  const Matrix matrix_;
  ChainExchange<L, Group> exchange_;
  Owned owned_[L::kOwned];
  Words one_;
};

}  // namespace gpussl::rsa
