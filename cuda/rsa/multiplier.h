// Montgomery multiplication in a residue number system, with base extensions on the tensor cores.
//
// A number is held modulo the R primes a_i of base A and the R primes b_i of base B. For a product
// z = x * y, the digits
//
//     d_i = -z / (p * A / a_i) modulo a_i    give    Q = sum of d_i * A / a_i,
//
// and z + Q * p is a multiple of A. The first extension finds Q modulo each b_i, where dividing by
// A is a multiplication, and so yields w = (z + Q * p) / A in base B. With w_i = w / (B / b_i)
// modulo b_i, the second finds w modulo each a_i from
//
//     w = sum of w_i * B / b_i - excess * B,    excess = floor(sum of w_i / b_i).
//
// Words. Every prime m is below 2^29, so Reduce(t) <= m + t / 2^32 < m + t / (8 m). Constants are
// below m, and the words of x and y below 2 m. Then a word of z is below 1.5 m, and d_i below
// (1 + 1.5 / 8) m < 1.2 m. An extension sums R entries, each times two bytes of each half of a
// word. That is under 72 (510 + 2^16 (255 + 43)) m < 0.33 * 2^32 m, and reduces to under 1.33 m. So
// w_i < (1 + (1.33 + 1.5) / 8) m < 1.36 m, and its top byte is at most 43.
//
// Numbers. Q < 1.2 R A and R <= 72, so w < z / A + 87 p. Let P = 2^(32 kPrimeLimbs), which exceeds
// p. Each base exceeds 2^(29 R - 1) >= 2^39 P, by kGapBits and Shape. So for x and y below 2^19 P,
// w is below 88 P, and if one of them is below 2^19 p, then w is below 88 p. For any z below
// 128 P A, w / B is under 2^-31.
//
// Lanes:  every thread of the block must make each call.
// Secret: the numbers and the key's constants. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/exchange.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// Shared memory through which threads trade one base of four numbers, by warp, mma column and
// residue. A number takes two columns: one for the low halves of its words, one for the high.
template <typename S>
struct alignas(128) ExchangeBuffer {
  uint16_t halves[(S::kResidues / 8 + 3) / 4 * 4][8][8];
};

// The first S::kParked fragments of an extension, by thread. Only that thread touches them.
template <typename S, int kCount = S::kParked>
struct ParkedFragments {
  simt::LeftFragment fragments[kCount][S::kThreads];
};
template <typename S>
struct ParkedFragments<S, 0> {};

template <typename S>
struct MultiplierMemory {
  ExchangeBuffer<S> exchange[2];
  ParkedFragments<S> parked[2];  // Of the extensions to B and to A.
};

template <typename S, typename Group>
class Multiplier {
 public:
  // `key` is KeyConstants::montgomery of this thread's number.
  GPUSSL_DEVICE Multiplier(Group& group, const Tables& tables, Residue key,
                           MultiplierMemory<S>& memory)
      : group_(group),
        constants_(tables.by_residue[group.thread() / kNumbers]),
        key_(key),
        memory_(memory),
        buffers_(simt::AddressInShared(memory.exchange)),
        store_(lane(),
               [&](int row) { return buffers_ + 16 * (group.thread() / simt::kWarp * 8 + row); }) {
    GPUSSL_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      GPUSSL_UNROLL
      for (int step = 0; step < S::kSteps; ++step) {
        matrices_[kToB][tile][step] = tables.to_b[tile][step][group.thread()];
        matrices_[kToA][tile][step] = tables.to_a[tile][step][group.thread()];
      }
    }
    Park(kToB);
    Park(kToA);
  }

  // Returns x * y / A modulo the number's prime p.
  //
  // Bounds: x * y is below 128 P * A, and all words are below twice their primes. The result is
  //         below x * y / A + 87 p.
  GPUSSL_DEVICE Residue operator()(Residue x, Residue y) const {
    GPUSSL_ASSERT_BELOW(Mad(x.a, y.a), 4 * Mad(constants_.a.value, constants_.a.value));
    GPUSSL_ASSERT_BELOW(Mad(x.b, y.b), 4 * Mad(constants_.b.value, constants_.b.value));
    const uint32_t product_a = Reduce(Mad(x.a, y.a), constants_.a);
    const uint64_t product_b = Mad(Reduce(Mad(x.b, y.b), constants_.b), constants_.product_scale);
    Residue result;
    Matrix matrix;
    Columns all;

    // The quotient's extension may overshoot: that only adds multiples of p.
    const uint32_t digit = Reduce(Mad(product_a, key_.a), constants_.a);
    GPUSSL_ASSERT_BELOW(Mad(digit, 10), Mad(constants_.a.value, 12));
    Exchange(kToB, digit, matrix, all);
    const uint32_t quotient = Reduce(Extend(matrix, all), constants_.b);
    result.b = Reduce(Mad(quotient, key_.b, product_b), constants_.b);
    GPUSSL_ASSERT_BELOW(Mad(result.b, 100), Mad(constants_.b.value, 136));

    Exchange(kToA, result.b, matrix, all);
    const uint32_t excess = Excess(all);
    result.a = Reduce(Mad(excess, constants_.minus_b, Extend(matrix, all)), constants_.a);
    return result;
  }

 private:
  static constexpr int kWords = S::kResidues / 8;  // Of a column, in each lane.
  using Matrix = simt::LeftFragment[2][S::kSteps];
  using Columns = simt::RightFragment[S::kSteps];

  static constexpr int kToB = 0, kToA = 1;  // The extensions.
  static constexpr uint32_t kTopByte = 43;

  GPUSSL_DEVICE int lane() const { return group_.thread() % simt::kWarp; }

  GPUSSL_DEVICE void Park(int extension) const {
    if constexpr (S::kParked != 0) {
      GPUSSL_UNROLL
      for (int i = 0; i < S::kParked; ++i) {
        memory_.parked[extension].fragments[i][group_.thread()] =
            matrices_[extension][i % 2][i / 2];
      }
    }
  }

  GPUSSL_DEVICE void Fetch(int extension, Matrix& matrix) const {
    GPUSSL_UNROLL
    for (int i = S::kParked; i < 2 * S::kSteps; ++i) {
      matrix[i % 2][i / 2] = matrices_[extension][i % 2][i / 2];
    }
    if constexpr (S::kParked != 0) {
      GPUSSL_UNROLL
      for (int i = 0; i < S::kParked; ++i) {
        matrix[i % 2][i / 2] = memory_.parked[extension].fragments[i][group_.thread()];
      }
    }
  }

  // Exchange publishes this thread's word, and gathers both operands of an extension. The matrix
  // comes before the barrier, whose wait hides that. Each extension has a buffer of its own, and
  // they alternate, so one barrier each is enough.
  GPUSSL_DEVICE void Exchange(int extension, uint32_t word, Matrix& matrix, Columns& all) const {
    const int offset = extension * static_cast<int>(sizeof(ExchangeBuffer<S>));
    Fetch(extension, matrix);
    store_(offset, {word});
    group_.Barrier();
    simt::LoadColumns<kWords>(all, buffers_ + offset, lane());
  }

  // Extend returns this thread's row of `matrix` times its number's words. The bytes of a low half
  // sum to at most 510. An entry's top byte is below 32.
  GPUSSL_DEVICE uint64_t Extend(const Matrix& matrix, const Columns& words) const {
    constexpr uint64_t kLimit = uint64_t{1} << 32;
    constexpr uint64_t kLow = 510 * S::kResidues;
    constexpr uint64_t kHigh = (255 + kTopByte) * S::kResidues;
    static_assert(kLow * 255 * 257 < kLimit);
    static_assert((kHigh + kLow) * 255 + 256 * (kHigh * 255 + kLow * 31) < kLimit);
    simt::SumFragment sums[2] = {};
    group_.template MmaChain<kWords>(sums, matrix, words);
    const uint32_t* const low = sums[0].word;
    const uint32_t* const high = sums[1].word;
    GPUSSL_ASSERT_BELOW(Mad(low[2], 256, low[0]), kLimit);
    GPUSSL_ASSERT_BELOW(Mad(low[3] + high[2], 256, low[1] + high[0]), kLimit);
    const uint32_t bottom = low[0] + (low[2] << 8);
    const uint32_t middle = low[1] + high[0] + ((low[3] + high[2]) << 8);
    const uint32_t top = high[1] + (high[3] << 8);
    return Mad(middle, 1 << 16, uint64_t{top} << 32 | bottom);
  }

  // The sum of w_i / b_i is the excess plus w / B. Each lane adds up to five high halves of the w_i
  // side by side, which stay below 2^16. One product then sums the top bytes of at most 16 such
  // sums, in which 32 stands for 1. The low bytes lose under 16 / 32, the low halves under R 2^-13,
  // and taking 2^29 for each prime under 1.36 R 2^-kGapBits: less than 18 / 32 in all. So an offset
  // of 3 / 4 rounds exactly.
  GPUSSL_DEVICE uint32_t Excess(const Columns& words) const {
    constexpr int kTogether = 5;
    constexpr uint32_t kOne = 1 << (kBaseBits - 24);
    constexpr uint32_t kTopBytes = 0x01000100;
    static_assert(kTogether * (kTopByte + 1) <= 256 && kWords <= 2 * kTogether);
    simt::RightFragment added[1] = {};
    GPUSSL_UNROLL
    for (int k = 0; k < kWords; ++k) added[0].word[k / kTogether] += words[k / 2].word[k % 2];
    const simt::LeftFragment top_bytes[1][1] = {{{{kTopBytes, kTopBytes, kTopBytes, kTopBytes}}}};
    simt::SumFragment sums[1] = {};
    group_.template MmaChain<(kWords + kTogether - 1) / kTogether>(sums, top_bytes, added);
    const uint32_t sum = sums[0].word[1];
    GPUSSL_ASSERT_BELOW((sum + 18) % kOne, 18 + 1);
    return (sum + 3 * kOne / 4) / kOne;
  }

  Group& group_;
  Matrix matrices_[2];
  ResidueConstants constants_;
  Residue key_;
  MultiplierMemory<S>& memory_;
  const simt::SharedAddress buffers_;
  const simt::TransposingStore<1> store_;
};

}  // namespace gpussl::rsa
