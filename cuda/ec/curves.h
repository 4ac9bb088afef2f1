// The curves y^2 = x^3 - 3 x + b modulo p, whose generator G has the prime order n (SP 800-186).
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::ec {

// Words are least significant first. R is 2^(32 * kWords).
template <int kWords>
struct Words {
  uint32_t word[kWords];
};

// FromHex takes exactly 8 * kWords digits, in lower case.
template <int kWords>
constexpr Words<kWords> FromHex(const char* digits) {
  Words<kWords> x = {};
  for (int i = 0; i < 8 * kWords; ++i) {
    uint32_t& word = x.word[kWords - 1 - i / 8];
    word = word << 4 | (digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10);
  }
  return x;
}

struct P256 {
  static constexpr int kWords = 8;
  static constexpr auto kP =
      FromHex<kWords>("ffffffff00000001000000000000000000000000ffffffffffffffffffffffff");
  static constexpr auto kN =
      FromHex<kWords>("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551");
  static constexpr auto kB =
      FromHex<kWords>("5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b");
  static constexpr auto kGx =
      FromHex<kWords>("6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296");
  static constexpr auto kGy =
      FromHex<kWords>("4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5");

  static constexpr int kDivisionSteps = 591;  // See divide.h.
  static constexpr int kLatencyWindow = 8;
  static constexpr int kLatencyResidentBlocks = 4;
  static constexpr int kThroughputThreads = 256;
  static constexpr int kThroughputResidentBlocks = 2;
};

struct P384 {
  static constexpr int kWords = 12;
  static constexpr auto kP = FromHex<kWords>(
      "ffffffffffffffffffffffffffffffffffffffffffffffff"
      "fffffffffffffffeffffffff0000000000000000ffffffff");
  static constexpr auto kN = FromHex<kWords>(
      "ffffffffffffffffffffffffffffffffffffffffffffffff"
      "c7634d81f4372ddf581a0db248b0a77aecec196accc52973");
  static constexpr auto kB = FromHex<kWords>(
      "b3312fa7e23ee7e4988e056be3f82d19181d9c6efe814112"
      "0314088f5013875ac656398d8a2ed19d2a85c8edd3ec2aef");
  static constexpr auto kGx = FromHex<kWords>(
      "aa87ca22be8b05378eb1c71ef320ad746e1d3b628ba79b98"
      "59f741e082542a385502f25dbf55296c3a545e3872760ab7");
  static constexpr auto kGy = FromHex<kWords>(
      "3617de4a96262c6f5d9e98bf9292dc29f8f41dbd289a147c"
      "e9da3113b5f0b8c00a60b1ce1d7e819d7a431d7c90ea0e5f");

  static constexpr int kDivisionSteps = 885;
  static constexpr int kLatencyWindow = 7;
  static constexpr int kLatencyResidentBlocks = 2;
  static constexpr int kThroughputThreads = 384;
  static constexpr int kThroughputResidentBlocks = 1;
};

template <typename Curve>
using Number = Words<Curve::kWords>;

// An odd number between R / 2 and R, with what Montgomery's products need.
template <int kWords>
struct Modulus {
  Words<kWords> value;
  Words<kWords> negated_inverse;  // Modulo R.
  Words<kWords> one;              // R modulo the value.
  Words<kWords> square;           // R^2 modulo the value.
  int digit[kWords + 1];          // The value again, in signed digits of base 2^32.
};

// AddTo returns the carry. These are for constants: they branch.
template <int kWords>
constexpr bool AddTo(Words<kWords>& x, const Words<kWords> y) {
  uint64_t sum = 0;
  for (int i = 0; i < kWords; ++i) {
    sum = (sum >> 32) + x.word[i] + y.word[i];
    x.word[i] = static_cast<uint32_t>(sum);
  }
  return (sum >> 32) != 0;
}

// TimesR returns x * R modulo R - `one`.
template <int kWords>
constexpr Words<kWords> TimesR(Words<kWords> x, const Words<kWords>& one) {
  for (int bit = 0; bit < 32 * kWords; ++bit) {
    const bool overflows = AddTo(x, x);
    Words<kWords> less = x;
    if (AddTo(less, one) || overflows) x = less;
  }
  return x;
}

template <int kWords>
constexpr Modulus<kWords> MakeModulus(const Words<kWords>& value) {
  Modulus<kWords> m = {.value = value};
  for (int i = 0; i < kWords; ++i) {
    m.one.word[i] = ~value.word[i] + (i == 0 ? 1 : 0);
    const int64_t digit = int64_t{value.word[i]} + m.digit[i];
    // In a constant, CUDA 12.0's cast to a signed type does not wrap around.
    const int64_t carry = digit > INT32_MAX ? 1 : 0;
    m.digit[i] = static_cast<int>(digit - (carry << 32));
    m.digit[i + 1] = static_cast<int>(carry);
  }
  m.square = TimesR(m.one, m.one);

  // Each bit of the inverse clears that bit of 1 + inverse * value.
  Words<kWords> sum = {{1}};
  Words<kWords> shifted = value;
  for (int bit = 0; bit < 32 * kWords; ++bit, AddTo(shifted, shifted)) {
    if ((sum.word[bit / 32] >> bit % 32 & 1) == 0) continue;
    m.negated_inverse.word[bit / 32] |= 1U << bit % 32;
    AddTo(sum, shifted);
  }
  return m;
}

// Coordinates are modulo p, and scalars modulo n.
enum Field { kP, kN };

template <typename Curve, Field kField>
inline constexpr auto kModulus = MakeModulus(kField == kP ? Curve::kP : Curve::kN);
template <typename Curve>
inline constexpr auto kBTimesR = TimesR(Curve::kB, kModulus<Curve, kP>.one);

// Code for a GPU can reach those only through a constant expression that calls these.
template <typename Curve, Field kField>
GPUSSL_PORTABLE constexpr Modulus<Curve::kWords> ModulusOf() {
  return kModulus<Curve, kField>;
}
template <typename Curve>
GPUSSL_PORTABLE constexpr Number<Curve> BTimesR() {
  return kBTimesR<Curve>;
}

}  // namespace gpussl::ec
