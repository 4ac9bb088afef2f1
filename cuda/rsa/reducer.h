// Multiplication modulo a prime p with one matrix product and one barrier, for the latency plan.
//
// A number is held modulo the R primes m_i of a single base, whose product is M. The base is large
// enough for a product z of two or three numbers, so z is formed word by word. Let M_i = M / m_i
// and y_i = z / (n_i * M_i) modulo m_i, where n_i is 1 or 2. By the Chinese remainder theorem,
//
//     z = sum of n_i * y_i * M_i - excess * M,    excess = floor(sum of n_i * y_i / m_i).
//
// Replacing each M_i by c_i = M_i mod p, and -M by p - (M mod p), leaves a short number x that is
// congruent to z. Its residues are one product of the y_i with the matrix of the n_i * c_i modulo
// each m_j, which stays in registers.
//
// Scales. The word of x is x * s_j modulo m_j, where s_j is a square or cube root of
// 2^(32 (radix - 1)) / (n_j * M_j). So the Montgomery product of `radix` words is already y_j. The
// primes are 11 modulo 24: everything has a cube root, and either a number or its half a square
// root, which is what n_j is for.
//
// The matrix. Let k_i be the number below m_i that makes (M mod p) + k_i * p a multiple of m_i. The
// quotient is below p and congruent to M / m_i, so it is c_i. Modulo another prime m_j,
//
//     c_i = p * (k_i - k_j) / m_i    and    p - (M mod p) = p * (1 + k_j).
//
// So a key needs three words for each residue: p, k_j and c_j. Each block makes the matrix from
// them, in the time of a few steps, and no matrix is ever stored.
//
// Words. Let U = 2^30, which exceeds every prime, so that Reduce(t) < U + t / (4 U). A word is
// below 1.26 U: see Step and FromLimbs. A product of two is then below 1.4 U, and y_i below 1.45 U.
// An entry is below 1.38 U: see Entry. So the top byte of each is at most 92.
//
// Numbers. R <= 144, so the sum of the n_i * y_i is below 418 U and the excess below 419. Then
// x < (418 U + 419) p < 2^39 p, and LatencyShape makes z < M / 4 for any such factors.
//
// Lanes:  every thread of the block must make each call.
// Secret: the numbers, the digits and the key's words. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/latency_layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// Shared memory through which threads trade the y_i. The product's eight columns are the four bytes
// of both numbers, and a Quad holds four words of one lane's share.
template <typename L>
struct ColumnBuffer {
  simt::Quad shares[(L::kWords + 3) / 4][simt::kWarp];
};

// Lanes 2 n + h of each four sum half h of every y_i of number n, for two rows, and then trade:
// each ends with the row that it owns.
template <typename L, typename Group>
class Reducer {
 public:
  // `buffers` points to two.
  GPUSSL_DEVICE Reducer(Group& group, const LatencyTables& tables, const LatencyHalf& key,
                        ColumnBuffer<L>* buffers)
      : group_(group), constants_(tables.by_residue[residue()]), buffers_(buffers) {
    GPUSSL_UNROLL
    for (int row = 0; row < 2; ++row) MakeRow(tables, key, row);
    GPUSSL_UNROLL
    for (int word = 0; word < L::kWords; ++word) {
      counts_[word] = L::kRadix == 3 ? 0x01010101 : tables.counts[4 * word + lane() % 4];
    }
  }

  GPUSSL_DEVICE int number() const { return group_.thread() / 2 % 2; }
  GPUSSL_DEVICE int residue() const { return ResidueOf(half()); }
  GPUSSL_DEVICE uint32_t one() const { return constants_.one; }

  // FromLimbs returns this thread's word of a number of kLimbs limbs, twice a prime's.
  template <int kLimbs>
  GPUSSL_DEVICE uint32_t FromLimbs(const uint32_t* limbs) const {
    uint32_t x = 0;
    GPUSSL_UNROLL_BY_8
    for (int i = 0; i < kLimbs; ++i) x = Absorb(x, limbs[i], constants_.prime);
    return Reduce(Mad(x, constants_.limb_scale), constants_.prime);
  }

  // Other returns the same residue's word of the other number.
  GPUSSL_DEVICE uint32_t Other(uint32_t word) const { return group_.Shuffle(word, lane() ^ 2); }

  // Multiply returns a number below 2^39 p that is congruent to x * y, which is below M / 4.
  GPUSSL_DEVICE uint32_t Multiply(uint32_t x, uint32_t y) {
    return Step(Product(x, y, one()), [] {});
  }

  // Raise takes a base in number 0 and a factor in number 1, and returns factor * base^exponent in
  // number 1. `digits` is called for the exponent's `count` digits from the lowest up, and once
  // more.
  //
  // Number 0 is raised to the radix at each step, and number 1 gathers the result one step behind,
  // which keeps the choice off the critical path. So the first step only reduces the factor, which
  // may be as large as a product.
  template <typename Digits>
  GPUSSL_DEVICE uint32_t Raise(uint32_t x, int count, Digits digits) {
    const auto gathers = static_cast<uint32_t>(number());
    uint32_t first = one();
    uint32_t second = one();
    GPUSSL_UNROLL_BY_2
    for (int step = 0; step <= count; ++step) {
      const uint32_t digit = digits(step);
      const uint32_t y = Product(x, gathers != 0 ? first : x, gathers != 0 ? second : x);
      x = Step(y, [&] {
        const uint32_t power = Other(x);
        first = simt::SelectIfEqual(digit, 0, one(), power);
        second = simt::SelectIfEqual(digit, 2, power, one());
      });
    }
    return x;
  }

  // Digit returns n_j * y_j for z = x, which is below 2^31.
  GPUSSL_DEVICE uint32_t Digit(uint32_t x) const {
    return constants_.count * Canonical(Product(x, one(), one()), constants_.prime);
  }

 private:
  static constexpr int kSteps = (L::kWords + 1) / 2;
  static constexpr uint32_t kUnit = 1 << kLatencyBits;
  static constexpr uint32_t kTopByte = 92;
  using Columns = simt::RightFragment[kSteps];

  struct Row {
    simt::LeftFragment matrix[2][kSteps];  // Bytes 0 and 1 of each entry, and bytes 2 and 3.
    uint32_t powers[3];                    // 2^(16 (h + k)) modulo the row's prime.
  };

  GPUSSL_DEVICE int lane() const { return group_.thread() % simt::kWarp; }
  GPUSSL_DEVICE int half() const { return group_.thread() % 2; }
  GPUSSL_DEVICE int ResidueOf(int row) const {
    return group_.thread() / simt::kWarp * 16 + 8 * row + lane() / 4;
  }

  // Entry takes a `difference` below 2 U. Its first product is then below 1.5 U, and its second
  // below 1.375 U.
  GPUSSL_DEVICE static uint32_t Entry(uint32_t difference, uint32_t own, uint32_t inverse,
                                      Prime prime) {
    const uint32_t entry = Reduce(Mad(Reduce(Mad(difference, own), prime), inverse), prime);
    GPUSSL_ASSERT_BELOW(entry, kUnit / 100 * 138);
    return entry;
  }

  GPUSSL_DEVICE void MakeRow(const LatencyTables& tables, const LatencyHalf& key, int index) {
    const int j = ResidueOf(index);
    const LatencyConstants& constants = tables.by_residue[j];
    const Prime prime = constants.prime;
    const uint32_t own = key.own[j];
    const uint32_t quotient = key.quotients[j / 4].word[j % 4];
    const uint32_t diagonal = key.diagonal[j];
    Row& row = rows_[index];
    GPUSSL_UNROLL
    for (int k = 0; k < 3; ++k) row.powers[k] = constants.powers[half() + k];
    if (index == half()) minus_m_ = Entry(1 + quotient, own, constants.powers[4], prime);

    GPUSSL_UNROLL
    for (int word = 0; word < L::kWords; ++word) {
      const int first = 16 * word + 4 * (lane() % 4);
      const simt::Quad quotients = key.quotients[first / 4];
      simt::Quad entries = tables.inverses[index][word][group_.thread()];
      GPUSSL_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t entry =
            Entry(quotients.word[i] + (prime.value - quotient), own, entries.word[i], prime);
        entries.word[i] = first + i == j ? diagonal : entry;
      }
      const simt::Quad bytes = simt::TransposeBytes(entries);
      GPUSSL_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        row.matrix[byte / 2][word / 2].word[word % 2 * 2 + byte % 2] = bytes.word[byte];
      }
    }
  }

  // Product returns y_j of x * first * second. Where steps square, it leaves `second` out.
  GPUSSL_DEVICE uint32_t Product(uint32_t x, uint32_t first, uint32_t second) const {
    GPUSSL_ASSERT_BELOW(x, kUnit / 100 * 126);
    uint32_t y = Reduce(Mad(x, first), constants_.prime);
    if constexpr (L::kRadix == 3) {
      // This is Reduce, with its quotient ready as soon as the product.
      const uint32_t quotient = y * (second * constants_.prime.negated_inverse);
      y = static_cast<uint32_t>(Mad(quotient, constants_.prime.value, Mad(y, second)) >> 32);
    }
    GPUSSL_ASSERT_BELOW(y, kUnit / 100 * 145);
    return y;
  }

  // Step returns the word of x, which is below U + 2^21. `meanwhile` runs while the columns load.
  template <typename Work>
  GPUSSL_DEVICE uint32_t Step(uint32_t y, const Work& meanwhile) {
    Columns columns;
    Exchange(y, columns);
    meanwhile();
    const uint32_t excess = Excess(columns);
    const uint64_t even = HalfSum(rows_[0], columns);
    const uint64_t odd = HalfSum(rows_[1], columns);
    const uint64_t given = half() != 0 ? even : odd;
    const uint32_t low = group_.Shuffle(static_cast<uint32_t>(given), lane() ^ 1);
    const uint32_t high = group_.Shuffle(static_cast<uint32_t>(given >> 32), lane() ^ 1);
    const uint64_t sum =
        Mad(excess, minus_m_, half() != 0 ? odd : even) + (uint64_t{high} << 32 | low);
    GPUSSL_ASSERT_BELOW(sum, uint64_t{1} << 53);
    return Reduce(sum, constants_.prime);
  }

  // Slot places a lane's share of the columns so that no access has a bank conflict.
  GPUSSL_DEVICE static int Slot(int lane) { return lane ^ (lane >> 4 << 2); }

  // Exchange publishes this thread's y_j and gathers its share of everyone's. Successive calls
  // alternate between the two buffers, so one barrier each is enough.
  GPUSSL_DEVICE void Exchange(uint32_t y, Columns& columns) {
    ColumnBuffer<L>& buffer = buffers_[turn_ ^= 1];
    const int j = residue();
    GPUSSL_UNROLL
    for (int byte = 0; byte < 4; ++byte) {
      simt::Quad& share = buffer.shares[j / 64][Slot(16 * number() + 4 * byte + j % 16 / 4)];
      reinterpret_cast<uint8_t*>(&share)[j % 64 / 16 * 4 + j % 4] =
          static_cast<uint8_t>(y >> 8 * byte);
    }
    group_.Barrier();
    GPUSSL_UNROLL
    for (int step = 0; step < kSteps; step += 2) {
      const simt::Quad share = buffer.shares[step / 2][Slot(lane())];
      columns[step] = {{share.word[0], share.word[1]}};
      if (step + 1 < kSteps) columns[step + 1] = {{share.word[2], share.word[3]}};
    }
  }

  // Excess sums both numbers' n_i * y_i / 2^24 side by side, each below 418 * 64 < 2^16, from the
  // top two bytes. The low bytes lose under 288 / 2^14, rounding in four lanes under 1 / 16, and
  // taking U for each prime under 418 * 2^-kGapBits: less than 3 / 16 in all. z / M adds less than
  // 1 / 4, so an offset of 1 / 2 rounds exactly.
  GPUSSL_DEVICE uint32_t Excess(const Columns& columns) const {
    const int byte = lane() / 4 % 4;
    uint32_t sum = byte == 3 ? 8 : 0;  // Four lanes bring the offset.
    GPUSSL_UNROLL
    for (int word = 0; word < L::kWords; ++word) {
      sum = simt::DotBytes(counts_[word], columns[word / 2].word[word % 2], sum);
    }
    const uint32_t place = byte < 2 ? 0 : 1U << (lane() & 16);
    const uint32_t both = group_.Sum((sum >> (byte == 2 ? 8 : 0)) * place);
    const uint32_t sixty_fourths = both >> 16 * number() & 0xffff;
    GPUSSL_ASSERT_BELOW((sixty_fourths - 20) % 64, 12 + 16);
    return sixty_fourths / 64;
  }

  // HalfSum returns this thread's half of a row's sum. It gathers the eight sums of byte products
  // into three words, with weights 2^(16 (h + k)) modulo the prime. Those are 1, 2^16, under 2^20
  // by kGapBits, and under U for the product of two top bytes. So both halves come to less than
  // 2^53.
  GPUSSL_DEVICE uint64_t HalfSum(const Row& row, const Columns& columns) const {
    constexpr uint64_t kLimit = uint64_t{1} << 32;
    constexpr uint64_t kMostSum = uint64_t{L::kResidues} * 255 * 255;
    static_assert(L::kResidues * 255 * (2 * 255 + 256 * (uint64_t{255} + kTopByte)) +
                      2 * kMostSum / 256 <
                  kLimit);
    simt::SumFragment sums[2] = {};
    group_.template MmaChain<L::kWords>(sums, row.matrix, columns);
    const uint32_t* const low = sums[0].word;
    const uint32_t* const high = sums[1].word;
    uint32_t second = low[1] + low[2];  // Of weight 2^8.
    uint32_t third = low[3] + high[0];  // Of weight 2^16.
    if constexpr (kMostSum * (1 + 2 * 256) >= kLimit) {
      third += second >> 8;
      second &= 0xff;
    }
    GPUSSL_ASSERT_BELOW(Mad(second, 256, low[0]), kLimit);
    GPUSSL_ASSERT_BELOW(Mad(high[1] + high[2], 256, third), kLimit);
    const uint32_t bottom = low[0] + (second << 8);
    const uint32_t middle = third + ((high[1] + high[2]) << 8);
    return Mad(middle, row.powers[1], Mad(high[3], row.powers[2], Mad(bottom, row.powers[0])));
  }

  Group& group_;
  const LatencyConstants constants_;
  ColumnBuffer<L>* const buffers_;
  int turn_ = 0;
  Row rows_[2];
  uint32_t minus_m_ = 0;  // The word of p - (M mod p), times 2^32.
  uint32_t counts_[L::kWords];
};

}  // namespace gpussl::rsa
