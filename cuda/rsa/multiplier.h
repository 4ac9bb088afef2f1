// Montgomery multiplication in a residue number system, with base extensions on the tensor cores.
//
// Lanes:  every thread of the block must make each call.
// Secret: the numbers and the key's constants. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// Shared memory through which threads trade one base of four numbers, by step, mma column and
// lane. A number takes two columns: one for bytes 0 and 2 of its words, one for bytes 1 and 3.
template <typename S>
struct ExchangeBuffer {
  simt::RightFragment columns[S::kSteps][8][4];
};

// ExcessOf returns how many multiples of B an extension overshoots by: the whole part of the sum of
// word / prime. It takes the sum of the words' high halves. Dropping the low ones loses under 1/4
// in all, and the number itself adds under 1/4, so an offset of 1/2 rounds exactly.
template <typename S>
GPUSSL_DEVICE uint32_t ExcessOf(uint32_t high_halves) {
  return (high_halves + (1 << (S::kBits - 17))) >> (S::kBits - 16);
}

template <typename S, typename Group>
class Multiplier {
 public:
  // `key` is KeyChannel::montgomery of this thread's number. `buffers` points to two.
  GPUSSL_DEVICE Multiplier(Group& group, const Tables& tables, Residue key,
                           ExchangeBuffer<S>* buffers)
      : group_(group),
        channel_(tables.channels[group.thread() / kNumbers]),
        key_(key),
        buffers_(buffers) {
    GPUSSL_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      GPUSSL_UNROLL
      for (int step = 0; step < S::kSteps; ++step) {
        to_b_[tile][step] = tables.to_b[tile][step][group.thread()];
        to_a_[tile][step] = tables.to_a[tile][step][group.thread()];
      }
    }
  }

  // Returns x * y / A modulo the number's prime p.
  //
  // Bounds: the result is below x * y / A + 1.2 * kResidues * p, which is below 128 p when x and
  //         y are, or when x * y is below p * A. Its words are below twice their primes.
  GPUSSL_DEVICE Residue operator()(Residue x, Residue y) const {
    const uint32_t product_a = Reduce(Mad(x.a, y.a), channel_.a);
    const uint64_t product_b = Mad(Reduce(Mad(x.b, y.b), channel_.b), channel_.product_scale);
    Residue result;
    Columns all;

    // The quotient's extension may overshoot: that only adds multiples of p.
    Exchange(buffers_[0], Reduce(Mad(product_a, key_.a), channel_.a), all);
    const uint32_t quotient = Reduce(Extend(to_b_, all), channel_.b);
    result.b = Reduce(Mad(quotient, key_.b, product_b), channel_.b);

    Exchange(buffers_[1], result.b, all);
    const uint32_t excess = Excess(all);
    result.a = Reduce(Mad(excess, channel_.minus_b, Extend(to_a_, all)), channel_.a);
    return result;
  }

 private:
  using Matrix = simt::LeftFragment[2][S::kSteps];
  using Columns = simt::RightFragment[S::kSteps];

  // Place orders the mma columns in the buffer so that no access has a bank conflict.
  GPUSSL_DEVICE static int Place(int column) {
    return (column & 1) != 0 ? 4 + ((column >> 1) ^ 2) : column >> 1;
  }

  // Exchange publishes this thread's word and gathers its share of everyone's. Successive calls
  // alternate between the two buffers, so one barrier each is enough.
  GPUSSL_DEVICE void Exchange(ExchangeBuffer<S>& buffer, uint32_t word, Columns& all) const {
    const int residue = group_.thread() / kNumbers;
    const int number = group_.thread() % kNumbers;
    const int half_word = (residue & 6) * 2 + (residue & 8) / 4 + (residue & 1);
    GPUSSL_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      auto* column = buffer.columns[residue / 16][Place(2 * number + odd)];
      reinterpret_cast<uint16_t*>(column)[half_word] = simt::PackBytes(word, odd);
    }
    group_.Barrier();
    GPUSSL_UNROLL
    for (int step = 0; step < S::kSteps; ++step) {
      all[step] = buffer.columns[step][Place(residue % 8)][number];
    }
  }

  GPUSSL_DEVICE void Mma(int step, simt::SumFragment& sum, simt::LeftFragment left,
                         simt::RightFragment right) const {
    if (step + 1 < S::kSteps) {
      group_.Mma(sum, left, right);
    } else {
      group_.HalfMma(sum, left, right);
    }
  }

  // Extend returns this thread's row of `matrix` times its number's words, below 2^52. Up to 72
  // residues of 29 bits, no 32-bit sum here overflows.
  GPUSSL_DEVICE uint64_t Extend(const Matrix& matrix, const Columns& words) const {
    simt::SumFragment low = {};
    simt::SumFragment high = {};
    GPUSSL_UNROLL
    for (int step = 0; step < S::kSteps; ++step) {
      Mma(step, low, matrix[0][step], words[step]);
      Mma(step, high, matrix[1][step], words[step]);
    }
    const uint32_t bottom = low.word[0] + ((low.word[1] + low.word[2]) << 8);
    const uint32_t middle = low.word[3] + high.word[0] + ((high.word[1] + high.word[2]) << 8);
    return Mad(middle, 1 << 16, uint64_t{high.word[3]} << 32 | bottom);
  }

  GPUSSL_DEVICE uint32_t Excess(const Columns& words) const {
    constexpr uint32_t kHighBytes = 0x01000100;
    simt::SumFragment sum = {};
    GPUSSL_UNROLL
    for (int step = 0; step < S::kSteps; ++step) {
      Mma(step, sum, {{kHighBytes, kHighBytes, kHighBytes, kHighBytes}}, words[step]);
    }
    return ExcessOf<S>(sum.word[0] + (sum.word[1] << 8));
  }

  Group& group_;
  Matrix to_b_, to_a_;
  Channel channel_;
  Residue key_;
  ExchangeBuffer<S>* buffers_;
};

}  // namespace gpussl::rsa
