// What the layers above hand to the ML-DSA kernels, and get back. A task's input is mu.
#pragma once

#include <cstdint>

#include "cuda/mldsa/parameters.h"

namespace gpussl::mldsa {

// Coefficient 8 lane + 4 half + i is at[half][lane].at[i], so that a warp reads whole lines.
struct StoredPoly {
  struct alignas(16) Four {
    int32_t at[4];
  } at[2][32];
};

// c * s1 and c * s2 are at most beta in size, which is below 2^9. So the key holds s2 + 2^10 s1,
// and one inverse transform yields both products.
inline constexpr int kPairShift = 10;

// The polynomials are transformed, multiplied by 2^32 / 256, and at most q / 2 in size.
template <typename S>
struct alignas(128) KeyImage {
  StoredPoly matrix[S::kRows][S::kColumns + 1];  // Public: A, and then the column -2^d t1.
  StoredPoly pair[S::kRows];
  StoredPoly t0[S::kRows];
  uint64_t seed[4];  // K.
};

// A task's variant.
enum Variant : uint32_t { kHedged, kDeterministic, kVariants };

// The standard's encoding, and then zeros up to a multiple of 16 bytes.
template <typename S>
struct alignas(16) Signature {
  static constexpr int kHintBytes = (S::kOmega + S::kRows + 15) / 16 * 16;

  uint64_t digest[S::kDigestBytes / 8];
  uint32_t z[S::kColumns][8 * S::kMaskBits];
  uint8_t hints[kHintBytes];  // Omega places, and then how many of them each row has used up.
};

// Tests name a stage at which the kernel damages each attempt for its first task. No setting and
// no request can ask for one.
enum class Fault : uint32_t {
  kNone,
  kMessage,
  kMask,       // In w, and not in z.
  kWholeMask,  // In both, which leaves a signature that verifies.
  kCommitment,
  kChallenge,
  kProduct,
  kBound,  // A z that is too large is not rejected.
  kHint,
  kHintOrder,
  kDigest,
  kRejection,  // No attempt is accepted, and the kernel gives up early.
  // Not a wrong value: SampleInBall passes over all but kShortBlockWords of its first block. No
  // known digest makes it need a second.
  kShortBlock,
};
inline constexpr int kShortBlockWords = 3;

}  // namespace gpussl::mldsa
