// ML-DSA's three sets of parameters (FIPS 204, table 1).
#pragma once

#include <cstdint>

namespace gpussl::mldsa {

inline constexpr int kQ = 8380417;
inline constexpr int kRoot = 1753;  // Of order 512 modulo q.
inline constexpr int kDegree = 256;
inline constexpr int kDroppedBits = 13;  // d.

// For Montgomery's reduction: -1 / q modulo 2^32.
inline constexpr uint32_t kNegatedInverse = 0U - 58728449;
static_assert(kNegatedInverse * kQ == ~0U);

// Set<0>, Set<1> and Set<2> are ML-DSA-44, -65 and -87.
template <int kSetIndex>
struct Set {
  static constexpr int kIndex = kSetIndex;
  static constexpr int kRows = 4 + 2 * kIndex;                             // k.
  static constexpr int kColumns = kIndex == 0 ? 4 : 3 + 2 * kIndex;        // l.
  static constexpr int kEta = kIndex == 1 ? 4 : 2;                         // Bounds s1 and s2.
  static constexpr int kTau = kIndex == 0 ? 39 : kIndex == 1 ? 49 : 60;    // The weight of c.
  static constexpr int kOmega = kIndex == 0 ? 80 : kIndex == 1 ? 55 : 75;  // The most hints.
  static constexpr int kBeta = kTau * kEta;

  static constexpr int kMaskBits = kIndex == 0 ? 18 : 20;  // Of a coefficient of y or z.
  static constexpr int kGamma1 = 1 << (kMaskBits - 1);
  static constexpr int kHighValues = kIndex == 0 ? 44 : 16;  // Of a coefficient of w1.
  static constexpr int kHighBits = kIndex == 0 ? 6 : 4;
  static constexpr int kGamma2 = (kQ - 1) / (2 * kHighValues);
  static constexpr int kSecretBits = kEta == 2 ? 3 : 4;  // Of a coefficient of s1 or s2.

  static constexpr int kDigestBytes = 32 + 16 * kIndex;  // Of the commitment's hash.
  static constexpr int kSignatureBytes = kDigestBytes + 32 * kColumns * kMaskBits + kOmega + kRows;
  static constexpr int kPrivateKeyBytes =
      128 + 32 * ((kColumns + kRows) * kSecretBits + kRows * kDroppedBits);
};

static_assert(Set<0>::kSignatureBytes == 2420 && Set<0>::kPrivateKeyBytes == 2560);
static_assert(Set<1>::kSignatureBytes == 3309 && Set<1>::kPrivateKeyBytes == 4032);
static_assert(Set<2>::kSignatureBytes == 4627 && Set<2>::kPrivateKeyBytes == 4896);

// RootPower returns kRoot^exponent, from 0 to q - 1. The exponent is public, and may be negative.
constexpr int64_t RootPower(int exponent) {
  int64_t power = 1;
  for (int64_t square = kRoot, rest = exponent & 511; rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) power = power * square % kQ;
    square = square * square % kQ;
  }
  return power;
}

// Zeta is the standard's table of twiddles.
constexpr int64_t Zeta(int index) {
  int reversed = 0;
  for (int bit = 0; bit < 8; ++bit) reversed |= (index >> bit & 1) << (7 - bit);
  return RootPower(reversed);
}

}  // namespace gpussl::mldsa
