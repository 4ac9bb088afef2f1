// Verification of a signature before its release (FIPS 204, algorithm 8).
//
// The standard finds w1' = UseHint(hints, A z - c 2^d t1), and then compares H(mu, w1') with the
// signature's digest. Here the hash comes first, so that it can run beside the signer's: it takes
// the signer's w1 and the check's own copy of mu, and gives the check its own digest and c. If that
// digest is the signature's and w1' is w1, the signature verifies, however w1 was made.
//
// The check reads z and the hints from the signature's bytes, and only the public part of the key.
//
// A fault in y or w can leave a signature that verifies. That harms nothing if it is hedged, since
// no other has its mask. A deterministic one has a twin with nearly the same mask and another c,
// and the two give away s1. So for those the check makes its own w1, from its own seed on.
//
// Lanes: every lane of the warp must make each call.
#pragma once

#include <cstdint>

#include "cuda/mldsa/attempt.h"

namespace gpussl::mldsa {

// The variant is public.
GPUSSL_DEVICE bool CommitsAgain(const Request& request) {
  return simt::Reveal(request.variant) == kDeterministic;
}

// UseHint is the standard's, for a `w` that is below 33 q / 64 in size and a hint of 0 or 1.
template <typename S>
GPUSSL_PORTABLE int32_t UseHint(int32_t w, uint32_t hint) {
  const Halves halves = Decompose<S>(w);
  const int32_t step = (halves.low - 1) >> 31 | 1;
  const auto moved = static_cast<uint32_t>(halves.high + step * static_cast<int32_t>(hint));
  const uint32_t raised = simt::Smaller(moved, moved + S::kHighValues);
  return static_cast<int32_t>(simt::Smaller(raised, raised - S::kHighValues));
}

// Each step adds to what this lane has found wrong.
template <typename S, typename Group>
class Checker {
 public:
  GPUSSL_DEVICE Checker(const Ring<Group>& ring, const KeyImage<S>& key,
                        const Signature<S>& signature)
      : ring_(ring), key_(key), signature_(signature) {}

  [[nodiscard]] GPUSSL_DEVICE bool found_wrong() const { return wrong_ != 0; }

  GPUSSL_DEVICE void CheckDigest(const uint64_t* digest) {
    if (ring_.lane() >= S::kDigestBytes / 8) return;
    const uint64_t difference = digest[ring_.lane()] ^ signature_.digest[ring_.lane()];
    wrong_ |= static_cast<uint32_t>(difference | difference >> 32);
  }

  // CheckZ returns a column of z, transformed.
  [[nodiscard]] GPUSSL_DEVICE Poly CheckZ(int column) {
    constexpr int kMost = S::kGamma1 - S::kBeta - 1;
    Poly z = ring_.template Unpack<S::kMaskBits>(signature_.z[column]);
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      z.at[r] = S::kGamma1 - z.at[r];
      wrong_ |= static_cast<uint32_t>((kMost - z.at[r]) | (kMost + z.at[r])) >> 31;
    }
    return ring_.Forward(z);
  }

  // CheckRow takes z and then c, transformed.
  GPUSSL_DEVICE void CheckRow(int row, const Poly (&z_and_c)[S::kColumns + 1],
                              const Commitment<S>& w1) {
    const Poly w = ring_.Dot(key_.matrix[row], z_and_c);
    const uint32_t hints = ReadHints(row);
    const Poly hashed =
        ring_.template Unpack<S::kHighBits>(w1.word + row * Commitment<S>::kRowWords);
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) wrong_ |= UseHint<S>(w.at[r], hints >> r & 1) ^ hashed.at[r];
  }

 private:
  [[nodiscard]] GPUSSL_DEVICE int HintByte(int index) const {
    return static_cast<int>(simt::Reveal(signature_.hints[index]));
  }

  // ReadHints is the standard's algorithm 21 for one row. It returns this lane's hints as bits.
  GPUSSL_DEVICE uint32_t ReadHints(int row) {
    const int begin = row == 0 ? 0 : HintByte(S::kOmega + row - 1);
    int end = HintByte(S::kOmega + row);
    if (end < begin || end > S::kOmega) {
      wrong_ = 1;
      end = 0;
    }
    uint32_t bits = 0;
    GPUSSL_NO_UNROLL
    for (int i = begin, last = -1; i < end; ++i) {
      const int place = HintByte(i);
      wrong_ |= static_cast<uint32_t>(place <= last);
      bits |= static_cast<uint32_t>(place % simt::kWarp == ring_.lane()) << place / simt::kWarp;
      last = place;
    }
    if (row == S::kRows - 1) {
      GPUSSL_NO_UNROLL
      for (int i = end + ring_.lane(); i < S::kOmega; i += simt::kWarp) {
        wrong_ |= signature_.hints[i];
      }
    }
    return bits;
  }

  const Ring<Group> ring_;
  const KeyImage<S>& key_;
  const Signature<S>& signature_;
  uint32_t wrong_ = 0;
};

}  // namespace gpussl::mldsa
