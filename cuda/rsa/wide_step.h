// The wide plan's multiplication: Montgomery's, in two bases, with extensions on the tensor cores.
//
// Base B has R primes b_j, and base A has one fewer, a_i. A word of base A is -x / B modulo a_i,
// and one of base B is x * s modulo b_j, with s = 2^32 / A. Between steps a number is held in base
// B alone. A step is
//
//     x.a = (x.b times to_a) + excess
//     q   = x.a * y.a / 2^32
//     r.b = (x.b * y.b + (q times to_b)) / 2^32
//
// An extension is a product of bytes, and each byte of a word has a matrix entry of its own, so any
// constant factor moves into the matrix. Let x_j be byte k of a word of base B, and
// f = 2^(8 k) / (s * B / b_j) modulo b_j. Summed over all j and k,
//
//     x = sum of x_j * f * B / b_j - excess * B,    excess = floor(sum of x_j * f / b_j).
//
// So the entries of `to_a` are -f / b_j modulo a_i, and taking away excess * B is an addition. The
// first target, for which base A has no prime, has each f / b_j as a fraction of 16 bits. Likewise
// let q_i be byte k of q, and d = -2^(32 + 8 k) * B^2 / (p * A / a_i) modulo a_i. Then
//
//     Q = sum of q_i * d * A / a_i    makes x * y + Q * p a multiple of A.
//
// The entries of `to_b` are d * (A / a_i) * p * s^2 modulo b_j, and so r = (x * y + Q * p) / A.
//
// A product yields two sums for each word, `low` and `high`, of the lower and upper 16 bits of the
// entries. They are never joined, which leaves four 64-bit multiplications for a pair of residues.
// Those matter most: they and Hopper's products exclude each other, and all else runs beside them.
//
//   - Each a_i is k * 2^16 - 1, so 1 / 2^16 is k, and an entry stands for high + low / 2^16.
//   - Each b_j has c = 2^32 modulo b_j just below 2^16, so any entry is low + c * high. The sums
//     are then the two halves of a 64-bit addend.
//
// Words. They are below 2^31, so the bytes of a number sum to less than S = 892 R < 2^16, and
// low < 2^32. Then x.a < a + S k + 2^17, q < a + x.a^2 / 2^32, and r.b <= b + 2^30 + S b / c.
//
// Numbers. Q < S A, so r < x * y / A + S p. Let P = 2^(32 PrimeLimbs), and A > 2^21 P > 4 S P. If x
// and y are below 2 S P then so is r, and if one of them is below 2 S p then so is r. The fractions
// are rounded up, so the excess is exact if S / 2^16 + 2 S P / B < 1. Only x is extended, so y may
// be too large for base B. wide_basis.cc checks these bounds for the primes that it chooses.
//
// Lanes:  simt::kProductThreads neighbouring threads must make each call.
// Secret: the numbers and `to_b`. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/wide_layout.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/wide_product.h"

namespace gpussl::rsa {

using simt::IfSet;

// A thread's words of one base, for its two tasks, as a product's left operand.
template <typename W>
struct WideWords {
  GPUSSL_DEVICE uint32_t& operator()(int slot, int task) {
    return rows[slot / 2].word[slot % 2 * 2 + task];
  }

  simt::LeftFragment rows[W::kDepth] = {};  // Past kShare they stay 0.
};

// A thread's words of both bases.
template <typename W>
using WideNumber = WideSlot[W::kShare];

// ForEachWord visits each slot and task.
template <typename W, typename Visit>
GPUSSL_DEVICE void ForEachWord(const Visit& visit) {
  GPUSSL_UNROLL
  for (int i = 0; i < 2 * W::kShare; ++i) visit(i / 2, i % 2);
}

// A step is MultiplyInA and then DivideInB.
template <typename W, typename Group, typename Turns>
class WideStep {
 public:
  GPUSSL_DEVICE WideStep(Group& group, const WideMemory<W>& memory, Turns turns)
      : group_(group), memory_(memory), turns_(turns) {}

  // MultiplyInA finds q. `factor(slot, task, word)` is shown x's word of base A, and returns y's.
  // Before that, `prepare(first, end)` is told which slots are next.
  template <typename Prepare, typename Factor>
  GPUSSL_DEVICE void MultiplyInA(WideWords<W>& x, const Prepare& prepare, const Factor& factor) {
    uint32_t excess[2];
    Extend(x, memory_.a, q_, prepare, [&](int i, int task, Halves sums, Prime a) {
      if (i == 0) excess[task] = ExcessOf(simt::FirstOfQuad(group_, sums.high));
      const uint32_t k = a.negated_inverse >> 16;
      const uint32_t word = (sums.low & 0xffff) * k + (sums.high + (sums.low >> 16) + excess[task]);
      GPUSSL_ASSERT_BELOW(a.value == 1 ? 0 : word, a.value + kSum * k + (1 << 17));
      return Term{word, factor(i, task, word), 0};
    });
  }

  // DivideInB sets x to r. Its `factor` is shown x's word of base B.
  template <typename Factor>
  GPUSSL_DEVICE void DivideInB(WideWords<W>& x, const Factor& factor) {
    const auto prepare = [](int /*first*/, int /*end*/) {};
    Extend(q_, memory_.b, x, prepare, [&](int i, int task, Halves sums, Prime /*b*/) {
      return Term{x(i, task), factor(i, task, x(i, task)), uint64_t{sums.high} << 32 | sums.low};
    });
  }

 private:
  static constexpr uint32_t kSum = kBytesOfWord * W::kResidues;  // S.
  static_assert(kSum < 1 << 16);

  struct Halves {
    uint32_t low, high;
  };
  // x * y + z.
  struct Term {
    uint32_t x, y;
    uint64_t z;
  };

  // Rounding adds less than S to the sum of the fractions, and x / B less than what is left of 1.
  GPUSSL_DEVICE static uint32_t ExcessOf(uint32_t fractions) {
    GPUSSL_ASSERT_BELOW(fractions % (1 << 16), kSum + ((1 << 16) - kSum) / 2);
    return fractions >> 16;
  }

  // Extend multiplies `from` into `base`. For each slot and task, `term` turns the sums into a
  // Term, which is reduced into `to`. The order of its loops, which simt::Settle keeps, puts all
  // the 64-bit multiplications together.
  template <int kFirst = 0, typename Prepare, typename MakeTerm>
  GPUSSL_DEVICE void Extend(WideWords<W>& from, const typename WideMemory<W>::Base& base,
                            WideWords<W>& to, const Prepare& prepare, const MakeTerm& term) {
    constexpr int kCount = W::kShare - kFirst < W::kChunk ? W::kShare - kFirst : W::kChunk;
    simt::SumFragment sums[2 * kCount];
    simt::MultiplyTiles(group_, sums, from.rows, base.matrix + 2 * kFirst, 2 * W::kShare,
                        [this] { turns_.Pass(); });

    Halves halves[2 * kCount];
    GPUSSL_UNROLL
    for (int j = 0; j < 2 * kCount; ++j) {
      const uint32_t* const low = &sums[j / 2 * 2].word[j % 2 * 2];
      const uint32_t* const high = &sums[j / 2 * 2 + 1].word[j % 2 * 2];
      halves[j] = {low[0] + (low[1] << 8), high[0] + (high[1] << 8)};
      simt::Settle(halves[j].low, halves[j].high);
    }
    prepare(kFirst, kFirst + kCount);
    typename WideMemory<W>::AlignedPrime primes[kCount];
    GPUSSL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      primes[i] = base.primes[static_cast<uint32_t>(group_.thread()) % 4][kFirst + i];
      simt::Conceal(primes[i].negated_inverse);  // Or its upper half is loaded a second time.
    }
    Term terms[2 * kCount];
    GPUSSL_UNROLL
    for (int j = 0; j < 2 * kCount; ++j) {
      terms[j] = term(kFirst + j / 2, j % 2, halves[j], primes[j / 2]);
      simt::Settle(terms[j].y);
    }
    turns_.Await();
    GPUSSL_UNROLL
    for (int j = 0; j < 2 * kCount; ++j) {
      uint32_t& word = to(kFirst + j / 2, j % 2);
      word = Reduce(Mad(terms[j].x, terms[j].y, terms[j].z), primes[j / 2]);
      GPUSSL_ASSERT_BELOW(primes[j / 2].value == 1 ? 0 : word, 1U << 31);
    }
    if constexpr (kFirst + kCount < W::kShare) {
      Extend<kFirst + kCount>(from, base, to, prepare, term);
    }
  }

  Group& group_;
  const WideMemory<W>& memory_;
  const Turns turns_;
  WideWords<W> q_;
};

// LoadWideBases fills both bases of `memory` for one half of a key. The block's first `threads`
// must make this call, when none of them is in a step.
template <typename W, typename Group>
GPUSSL_DEVICE void LoadWideBases(Group& group, int threads, const WideTables& tables,
                                 const WideHalf& key, WideMemory<W>& memory) {
  constexpr int kQuads = sizeof(memory.a.matrix) / alignof(simt::Quad);
  GPUSSL_UNROLL_BY_2
  for (int i = group.thread(); i < kQuads; i += threads) {
    reinterpret_cast<simt::Quad*>(memory.a.matrix)[i] =
        reinterpret_cast<const simt::Quad*>(tables.to_a)[i];
  }
  GPUSSL_NO_UNROLL
  for (int i = group.thread(); i < W::kResidues; i += threads) {
    memory.a.primes[i % 4][i / 4] = {tables.by_residue[i].a};
    memory.b.primes[i % 4][i / 4] = {tables.by_residue[i].b};
  }

  // Where kShare is odd the last rows of a matrix meet only zeros, and may hold anything.
  GPUSSL_NO_UNROLL
  for (int i = group.thread(); i < W::kResidues * W::kResidues; i += threads) {
    const int source = i / W::kResidues;
    const int target = i % W::kResidues;
    const WideResidue& from = tables.by_residue[source];
    const WideResidue& to = tables.by_residue[target];
    const uint32_t rest = Times(key.own[target].b, tables.to_b[source][target], to.b);
    simt::Quad entries;
    GPUSSL_UNROLL
    for (int k = 0; k < 4; ++k) {
      const uint32_t entry = Times(Times(key.own[source].a, from.to_terms[k], from.a), rest, to.b);
      // Rounding 1 / c up adds entry / 2^47 < 1 / c, which changes nothing.
      const auto high = static_cast<uint32_t>(Mad(entry, to.over_radix) >> 47);
      const uint32_t low = entry - high * to.radix;
      GPUSSL_ASSERT_BELOW(low, to.radix);
      entries.word[k] = high << 16 | low;
    }
    const simt::Quad bytes = simt::TransposeBytes(entries);
    GPUSSL_UNROLL
    for (int byte = 0; byte < 4; ++byte) {
      TileWord(memory.b.matrix, W::kShare, source, target, byte) = bytes.word[byte];
    }
  }
  simt::ShareTiles(group);
}

}  // namespace gpussl::rsa
