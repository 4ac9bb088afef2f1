// Arithmetic modulo p and modulo n, each number in one thread's registers.
//
// Products are Montgomery's: Multiply gives x * y / R. Coordinates are kept times R.
//
// Bounds: every number is below its modulus, unless a function says otherwise.
// Secret: every number and mask. They choose no branch, address or lane.
#pragma once

#include <cstdint>

#include "cuda/ec/curves.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/carry_chain.h"
#include "cuda/simt/integers.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::ec {

// A mask is all ones for true, and zero for false.
using Mask = uint32_t;

GPUSSL_DEVICE Mask MaskOf(bool is_true) { return 0 - static_cast<Mask>(is_true); }

template <int kWords>
GPUSSL_DEVICE Words<kWords> Pick(Mask mask, const Words<kWords>& yes, Words<kWords> no) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < kWords; ++i) {
    no.word[i] = simt::SelectIfEqual(mask, 0, no.word[i], yes.word[i]);
  }
  return no;
}

template <int kWords>
GPUSSL_DEVICE Mask Equal(const Words<kWords>& x, const Words<kWords>& y) {
  uint32_t differences = 0;
  GPUSSL_UNROLL
  for (int i = 0; i < kWords; ++i) differences |= x.word[i] ^ y.word[i];
  return simt::SelectIfEqual(differences, 0, ~0U, 0);
}

template <int kWords>
struct Difference {
  Words<kWords> value;  // Modulo R.
  Mask is_negative;
};

// Subtraction takes any numbers, and gives x + top * R - y, which must be below R.
template <int kWords>
GPUSSL_DEVICE Difference<kWords> Subtraction(Words<kWords> x, const Words<kWords>& y,
                                             uint32_t top = 0) {
  simt::CarryChain chain;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < kWords; ++i) x.word[i] = chain.Subtract(x.word[i], y.word[i], i == 0);
  return {x, chain.Subtract(top, 0)};
}

// Every lane of the warp must call Shuffle. `from_lane` is public.
template <typename Group, int kWords>
GPUSSL_DEVICE Words<kWords> Shuffle(Group& group, Words<kWords> x, int from_lane) {
  GPUSSL_UNROLL
  for (int i = 0; i < kWords; ++i) x.word[i] = group.Shuffle(x.word[i], from_lane);
  return x;
}

template <int kWords>
struct Halves {
  Words<kWords> low, high;
};

// Product takes any numbers. The products at even and at odd places are summed apart, so that each
// lands on an aligned pair of registers and takes one instruction. Rows pass a carry of 0 along,
// which keeps the assembler from overlapping more of them than it has predicates for.
template <int kWords>
GPUSSL_DEVICE Halves<kWords> Product(const Words<kWords>& x, const Words<kWords>& y) {
  simt::CarryChain chain;
  uint32_t sums[2][2 * kWords] = {};
  GPUSSL_UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const int start = (i + odd) % 2;
      GPUSSL_UNROLL_ON_HOST_TOO
      for (int pair = 0; pair < kWords / 2; ++pair) {
        const int j = start + 2 * pair;
        chain.AddProduct(sums[odd][i + j], sums[odd][i + j + 1], x.word[j], y.word[i],
                         i == 0 && pair == 0);
      }
      // The other rows end on a pair that held at most 1, so they have no carry out.
      if (start == 0 && i > 0) sums[odd][i + kWords] = chain.Add(0, 0);
    }
  }
  Halves<kWords> z;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 2 * kWords; ++i) {
    (i < kWords ? z.low : z.high).word[i % kWords] = chain.Add(sums[0][i], sums[1][i], i == 0);
  }
  return z;
}

template <typename Curve, Field kField>
struct Modulo {
  static constexpr int kWords = Curve::kWords;
  using Number = ec::Number<Curve>;

  GPUSSL_DEVICE static Number Value() {
    constexpr Number kValue = ModulusOf<Curve, kField>().value;
    return kValue;
  }
  // One is R, which stands for 1. Square is R^2.
  GPUSSL_DEVICE static Number One() {
    constexpr Number kOne = ModulusOf<Curve, kField>().one;
    return kOne;
  }
  GPUSSL_DEVICE static Number Square() {
    constexpr Number kSquare = ModulusOf<Curve, kField>().square;
    return kSquare;
  }

  // IsInRange takes any number, and says whether it lies from 1 to the modulus less 1.
  GPUSSL_DEVICE static Mask IsInRange(const Number& x) {
    return Subtraction(x, Value()).is_negative & ~Equal(x, Number{});
  }

  // Trim reduces x + top * R, which is below twice the modulus. Any x alone is.
  GPUSSL_DEVICE static Number Trim(const Number& x, uint32_t top = 0) {
    const Difference<kWords> less = Subtraction(x, Value(), top);
    GPUSSL_ASSERT_BELOW(less.is_negative + 1, 2);
    return Pick(less.is_negative, x, less.value);
  }

  GPUSSL_DEVICE static Number Add(Number x, const Number& y) {
    simt::CarryChain chain;
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < kWords; ++i) x.word[i] = chain.Add(x.word[i], y.word[i], i == 0);
    return Trim(x, chain.Add(0, 0));
  }

  GPUSSL_DEVICE static Number Subtract(const Number& x, const Number& y) {
    const Number value = Value();
    Difference<kWords> z = Subtraction(x, y);
    simt::CarryChain chain;
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < kWords; ++i) {
      z.value.word[i] = chain.Add(z.value.word[i], value.word[i] & z.is_negative, i == 0);
    }
    return z.value;
  }

  // NegateIf takes an x other than 0.
  GPUSSL_DEVICE static Number NegateIf(Mask mask, const Number& x) {
    return Pick(mask, Subtraction(Value(), x).value, x);
  }

  // Multiply returns x * y / R, as (x * y + q * modulus) / R with q below R. x may be any number:
  // the sum is still below 2 * R * modulus.
  GPUSSL_OUTLINED static Number Multiply(Number x, Number y) { return Reduce(Product(x, y)); }

  // MultiplyInline is the same, for the loops that take the time.
  GPUSSL_DEVICE static Number MultiplyInline(const Number& x, const Number& y) {
#ifdef __CUDACC__
    return Reduce(Product(x, y));
#else
    return Multiply(x, y);
#endif
  }

 private:
  // The digits of p are -1, 0 or 1, and the lowest is -1. So each word of q is just what its column
  // sums to, and q * p takes only additions.
  GPUSSL_DEVICE static Number Reduce(Halves<kWords> z)
    requires(kField == kP)
  {
    constexpr Modulus<kWords> kPrime = ModulusOf<Curve, kP>();
    static_assert(kPrime.digit[0] == -1);
    int64_t sum = 0;
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < 2 * kWords; ++i) {
      uint32_t& word = (i < kWords ? z.low : z.high).word[i % kWords];
      int64_t column = word;
      GPUSSL_UNROLL_ON_HOST_TOO
      for (int j = kWords; j > 0; --j) {
        if (i >= j && i - j < kWords) column += kPrime.digit[j] * int64_t{z.low.word[i - j]};
      }
      sum += column;
      word = static_cast<uint32_t>(sum);  // The low half becomes q.
      sum >>= 32;
    }
    return Trim(z.high, static_cast<uint32_t>(sum));
  }

  GPUSSL_DEVICE static Number Reduce(Halves<kWords> z)
    requires(kField == kN)
  {
    constexpr Number kNegatedInverse = ModulusOf<Curve, kN>().negated_inverse;
    const Halves<kWords> multiple = Product(Product(z.low, kNegatedInverse).low, Value());
    simt::CarryChain chain;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) chain.Add(z.low.word[i], multiple.low.word[i], i == 0);
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      z.high.word[i] = chain.Add(z.high.word[i], multiple.high.word[i]);
    }
    return Trim(z.high, chain.Add(0, 0));
  }
};

// A number in shared memory. The extra word keeps neighbours in different banks.
template <int kWords>
struct Slot {
  GPUSSL_DEVICE void Set(const Words<kWords>& x) {
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) word[i] = x.word[i];
  }
  GPUSSL_DEVICE Words<kWords> Get() const {
    Words<kWords> x;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) x.word[i] = word[i];
    return x;
  }
  // GetAfresh is for a check, which must not share registers or arithmetic with what it checks.
  GPUSSL_DEVICE Words<kWords> GetAfresh() const {
    Words<kWords> x;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) x.word[i] = simt::LoadAfresh(word[i]);
    return x;
  }

  uint32_t word[kWords + 1];
};

}  // namespace gpussl::ec
