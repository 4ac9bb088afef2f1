// The steps of one attempt at an ML-DSA signature (FIPS 204, algorithm 7, from mu on).
//
//   seed   = H(K, rnd, mu)             y = ExpandMask(seed, attempt)
//   w      = A y = 2 gamma2 w1 + w0    digest = H(mu, w1)          c = SampleInBall(digest)
//   z      = y + c s1                  r0 = w0 - c s2              hints where r0 + c t0 carries
//
// The attempt is rejected unless |z| < gamma1 - beta, |r0| < gamma2 - beta, |c t0| < gamma2, and
// there are at most omega hints. The standard takes r0 as the low bits of w - c s2. As |c s2| is at
// most beta, the two are the same whenever either is in bounds.
//
// Secret: K, s1, s2, rnd, and all that an attempt derives, but for these, which pass through
// Reveal:
//
// 1. The bytes that SampleInBall draws, and so the places of c, in rejected attempts too. The
//    standard's algorithm 29 is itself a loop over them. They are a hash of mu and w1, which
//    follow from y and the public A, and not from s1 or s2. A rejected y is never used again.
// 2. Whether an attempt is rejected for z or r0, and for throughput in which row. Algorithm 7 loops
//    on that. Whatever c s1 is, the same number of values of a coefficient of y put z out of
//    bounds, so the chance does not depend on the key; the scheme's analysis takes w0 as uniform,
//    and then the same holds for r0. The side on which a coefficient fell stays secret.
// 3. Whether it is rejected for c t0 or its hints, once z and r0 are in bounds. That follows from
// z,
//    c and t, and section 6.1 says that t0 need not be regarded as secret.
// 4. The hints of an accepted attempt, which are part of the signature, and the check's verdict.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/base/signing_task.h"
#include "cuda/mldsa/keccak.h"
#include "cuda/mldsa/layout.h"
#include "cuda/mldsa/transform.h"
#include "cuda/simt/reveal.h"

namespace gpussl::mldsa {

inline constexpr int kMaskSeedWords = 8;
inline constexpr int kMuWords = 8;
inline constexpr int kMaskBlocks = 5;

// The standard's appendix C allows giving up after 814, which a sound key reaches once in 2^256.
inline constexpr int kMostAttempts = 1024;
GPUSSL_DEVICE int MostAttempts(Fault fault) {
  return fault == Fault::kRejection ? 35 : kMostAttempts;
}

GPUSSL_DEVICE Fault FaultOf(const SigningArguments& arguments, int task) {
  return task == 0 ? static_cast<Fault>(arguments.fault) : Fault::kNone;
}

template <typename S>
GPUSSL_DEVICE Signature<S>& OutputOf(const SigningArguments& arguments, int task) {
  return *reinterpret_cast<Signature<S>*>(arguments.outputs +
                                          static_cast<size_t>(task) * arguments.output_stride);
}

// One polynomial of y, as SHAKE256 gives it.
struct Mask {
  uint64_t word[kMaskBlocks * kRate];
};

// w1, as it is hashed.
template <typename S>
struct Commitment {
  static constexpr int kRowWords = 4 * S::kHighBits;
  uint64_t word[S::kRows * kRowWords];
};

// c. The spare word puts the same place of 32 challenges in 32 banks.
struct alignas(4) Challenge {
  int8_t at[kDegree + 4];

  [[nodiscard]] GPUSSL_DEVICE Poly ShareOf(int lane) const {
    Poly p;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) p.at[r] = int32_t{at[IndexOf(kTop, lane, r)]};
    return p;
  }
};

// Copy and Clear move whole quads, with `threads` that each make the call.
template <typename T>
GPUSSL_DEVICE void Copy(T& to, const T& from, int thread, int threads) {
  static_assert(alignof(T) >= sizeof(simt::Quad));
  for (uint32_t i = thread; i < sizeof(T) / sizeof(simt::Quad); i += threads) {
    reinterpret_cast<simt::Quad*>(&to)[i] = reinterpret_cast<const simt::Quad*>(&from)[i];
  }
}

template <typename T>
GPUSSL_DEVICE void Clear(T& memory, int thread, int threads) {
  static_assert(alignof(T) >= sizeof(simt::Quad));
  GPUSSL_NO_UNROLL
  for (uint32_t i = thread; i < sizeof(T) / sizeof(simt::Quad); i += threads) {
    reinterpret_cast<simt::Quad*>(&memory)[i] = {};
  }
}

// The start of a SigningTask, and its rnd. That is the launch's seed with the task's number added,
// so it is fresh, secret and no other task's.
struct alignas(16) Request {
  uint64_t key;
  uint32_t variant, input_bytes;
  uint64_t mu[kMuWords];
  uint64_t rnd[4];
};
static_assert(offsetof(Request, mu) == offsetof(SigningTask, input));
static_assert(sizeof(Request::rnd) == kSeedWords * sizeof(uint32_t));
inline constexpr int kRequestQuads = sizeof(Request) / sizeof(simt::Quad);

// A task is read once, into two copies: the signer's and the check's. If one mask served two values
// of mu, the two signatures would give away the key.
enum Reader { kSigner, kChecker, kReaders };

GPUSSL_DEVICE void ReadQuad(Request (&copies)[kReaders], const SigningArguments& arguments,
                            int task, int i) {
  constexpr int kOfTask = offsetof(Request, rnd) / sizeof(simt::Quad);
  const simt::Quad* const from =
      i < kOfTask ? reinterpret_cast<const simt::Quad*>(arguments.tasks + task) + i
                  : reinterpret_cast<const simt::Quad*>(arguments.seed) + (i - kOfTask);
  simt::Quad quad = simt::LoadOnce(*from);
  quad.word[0] ^= i == kOfTask ? task : 0;
  reinterpret_cast<simt::Quad*>(&copies[kChecker])[i] = quad;
  quad.word[0] ^= static_cast<uint32_t>(i == 1 && FaultOf(arguments, task) == Fault::kMessage);
  reinterpret_cast<simt::Quad*>(&copies[kSigner])[i] = quad;
}

// Where a key lies is no secret.
template <typename S>
GPUSSL_DEVICE const KeyImage<S>& KeyOf(const Request& request) {
  return *simt::AtAddress<KeyImage<S>>(simt::RevealAddress(request.key));
}

// These three return word i of what is hashed: for the seed, for a mask and for the digest.
template <typename S>
GPUSSL_DEVICE uint64_t SeedInput(int i, const KeyImage<S>& key, const Request& request) {
  const uint64_t hedges = uint64_t{0} - simt::SelectIfEqual(request.variant, kDeterministic, 0, 1);
  const uint64_t word = i < 4    ? key.seed[i]
                        : i < 8  ? request.rnd[i - 4] & hedges
                        : i < 16 ? request.mu[i - 8]
                                 : 0;
  return Padded(i, word, 16);
}

template <typename S>
GPUSSL_DEVICE uint64_t MaskInput(int i, uint64_t seed_word, int attempt, int column) {
  static_assert((kMostAttempts + simt::kWarp) * S::kColumns < 1 << 16);
  static_assert(32 * S::kMaskBits <= sizeof(Mask));
  return Padded(i, seed_word, kMaskSeedWords, kPadFirst << 16 | (attempt * S::kColumns + column));
}

template <typename S>
inline constexpr int kTextWords = kMuWords + sizeof(Commitment<S>) / sizeof(uint64_t);
template <typename S>
inline constexpr int kTextBlocks = kTextWords<S> / kRate + 1;

template <typename S>
GPUSSL_DEVICE uint64_t DigestInput(int block, int i, const Request& request,
                                   const Commitment<S>& w1) {
  const int at = block * kRate + i;
  const int in_w1 = at < kTextWords<S> ? at - kMuWords : 0;
  const uint64_t text = *(block == 0 && i < kMuWords ? request.mu + i : w1.word + in_w1);
  const uint64_t word = at < kTextWords<S> ? text : at == kTextWords<S> ? kPadFirst : 0;
  return word | (i == kRate - 1 && block == kTextBlocks<S> - 1 ? kPadLast : 0);
}

// Ball is SampleInBall, for one thread. The hash's first word has the signs, and the rest places.
template <typename S>
class Ball {
 public:
  // `c` starts as zeros.
  GPUSSL_DEVICE explicit Ball(Challenge& c) : c_(c) {}

  GPUSSL_DEVICE static int FirstWord(Fault fault) {
    return fault == Fault::kShortBlock ? kRate - kShortBlockWords : 1;
  }
  [[nodiscard]] GPUSSL_DEVICE bool full() const { return next_ == kDegree; }

  GPUSSL_DEVICE void TakeSigns(uint64_t word) { signs_ = word; }
  GPUSSL_DEVICE void Take(uint64_t word) {
    const uint32_t halves[] = {simt::Reveal(static_cast<uint32_t>(word)),
                               simt::Reveal(static_cast<uint32_t>(word >> 32))};
    GPUSSL_UNROLL
    for (int i = 0; i < 8; ++i) {
      const auto place = static_cast<int>(halves[i / 4] >> i % 4 * 8 & 0xff);
      if (place > next_ || full()) continue;
      c_.at[next_++] = c_.at[place];
      c_.at[place] = static_cast<int8_t>(1 - 2 * static_cast<int>(signs_ & 1));
      signs_ >>= 1;
    }
  }

 private:
  Challenge& c_;
  uint64_t signs_ = 0;
  int next_ = kDegree - S::kTau;
};

struct Halves {
  int32_t high, low;
};

// Decompose is the standard's, for a `w` that is below 33 q / 64 in size. With u = w + gamma2
// modulo q, the high half is u / (2 gamma2) rounded strictly down, or 0 for u = 0: hence a
// reciprocal that is just too small. Its error, under u / 2^48, is less than 1 / (2 gamma2).
template <typename S>
GPUSSL_PORTABLE Halves Decompose(int32_t w) {
  constexpr uint32_t kReciprocal = (uint64_t{1} << 48) / (2 * S::kGamma2);
  static_assert(uint64_t{kQ} * 2 * S::kGamma2 < uint64_t{1} << 48);
  const auto shifted = static_cast<uint32_t>(w + S::kGamma2);
  const uint32_t u = simt::Smaller(shifted, shifted + kQ);
  const auto high = static_cast<int32_t>(simt::HighProduct(u, kReciprocal) >> 16);
  return {high, static_cast<int32_t>(u) - S::kGamma2 - 2 * S::kGamma2 * high};
}

// MakeHint returns 1 if `low`, which is below 2 gamma2 in size, is no low half for `high`, and else
// 0. A low half runs from 1 - gamma2 to gamma2, and where the high half is 0 from -gamma2.
template <typename S>
GPUSSL_PORTABLE uint32_t MakeHint(int32_t high, int32_t low) {
  const int32_t lowest = static_cast<int32_t>(simt::Smaller(high, 1)) - S::kGamma2;
  return static_cast<uint32_t>((S::kGamma2 - low) | (low - lowest)) >> 31;
}

// Signer has the steps that a warp takes together, each for one polynomial. In them `w` is
// 64 w0 + w1, and `product` is c (s2 + 2^10 s1).
template <typename S, typename Group>
class Signer {
 public:
  GPUSSL_DEVICE Signer(const Ring<Group>& ring, const KeyImage<S>& key, Fault fault)
      : ring_(ring), key_(key), fault_(fault) {}

  [[nodiscard]] GPUSSL_DEVICE Poly ReadMask(const Mask& mask) const {
    Poly y = ring_.template Unpack<S::kMaskBits>(mask.word);
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) y.at[r] = S::kGamma1 - y.at[r];
    y.at[0] ^= Damage(Fault::kWholeMask);
    return y;
  }

  [[nodiscard]] GPUSSL_DEVICE Poly TransformMask(Poly y) const {
    y.at[0] ^= Damage(Fault::kMask);
    return ring_.Forward(y);
  }

  // Commit writes a row of w1, and returns that of `w`.
  [[nodiscard]] GPUSSL_DEVICE Poly Commit(int row, const Poly (&y_hat)[S::kColumns],
                                          Commitment<S>& w1) const {
    Poly w = ring_.Dot(key_.matrix[row], y_hat);
    Poly high;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      const Halves halves = Decompose<S>(w.at[r]);
      high.at[r] = halves.high;
      w.at[r] = 64 * halves.low + halves.high;
    }
    high.at[0] ^= Damage(Fault::kCommitment);
    ring_.template Pack<S::kHighBits>(high, w1.word + row * Commitment<S>::kRowWords);
    return w;
  }

  [[nodiscard]] GPUSSL_DEVICE Poly TransformChallenge(const Challenge& c) const {
    Poly p = c.ShareOf(ring_.lane());
    p.at[0] ^= Damage(Fault::kChallenge);
    return ring_.Forward(p);
  }

  [[nodiscard]] GPUSSL_DEVICE Poly Product(int row, const Poly& c_hat) const {
    static_assert(S::kBeta < 1 << (kPairShift - 1));
    Poly product = ring_.Times(key_.pair[row], c_hat);
    product.at[0] ^= Damage(Fault::kProduct) << kPairShift;
    return product;
  }

  // TooLarge says whether this lane has a coefficient of z or r0 that is out of bounds. For a row
  // that has no column, `y` is zeros.
  [[nodiscard]] GPUSSL_DEVICE bool TooLarge(const Poly& y, const Poly& w,
                                            const Poly& product) const {
    constexpr int kMostZ = S::kGamma1 - S::kBeta - 1;
    constexpr int kMostR0 = S::kGamma2 - S::kBeta - 1;
    uint32_t z = 0;
    uint32_t r0 = 0;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      z = simt::Larger(z, y.at[r] + CS1(product.at[r]) + kMostZ);
      r0 = simt::Larger(r0, R0(w.at[r], product.at[r]) + kMostR0);
    }
    const uint32_t z_limit = fault_ == Fault::kBound ? ~0U : 2 * kMostZ;
    const uint32_t r0_limit = fault_ == Fault::kRejection ? 0 : 2 * kMostR0;
    return (static_cast<int>(z > z_limit) | static_cast<int>(r0 > r0_limit)) != 0;
  }

  // Hints returns this lane's eight hints as bits, and adds their number to `weight`. If c t0 is
  // out of bounds, it adds more than a signature may have.
  [[nodiscard]] GPUSSL_DEVICE uint32_t Hints(int row, const Poly& c_hat, const Poly& w,
                                             const Poly& product, uint32_t& weight) const {
    static_assert((S::kTau << (kDroppedBits - 1)) < 31 * (kQ / 64));
    const Poly ct0 = ring_.Times(key_.t0[row], c_hat);
    uint32_t bits = 0;
    uint32_t largest = 0;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      uint32_t carries = MakeHint<S>(w.at[r] & 63, R0(w.at[r], product.at[r]) + ct0.at[r]);
      if (r == 0 && row == 0) carries ^= Damage(Fault::kHint);
      bits |= carries << r;
      weight += carries;
      largest = simt::Larger(largest, ct0.at[r] + S::kGamma2 - 1);
    }
    weight +=
        ((2 * S::kGamma2 - 2 - simt::Smaller(largest, 2 * S::kGamma2)) >> 31) * (S::kOmega + 1);
    return bits;
  }

  // The rest are for an accepted attempt. WriteHints lists a row's hints after the `count` of
  // earlier rows, and returns the new count.
  GPUSSL_DEVICE int WriteHints(Signature<S>& signature, int row, uint32_t bits, int count) const {
    const int lane = ring_.lane();
    bits = simt::Reveal(bits);
    GPUSSL_NO_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      const bool has_hint = (bits >> r & 1) != 0;
      const uint32_t lanes = ring_.group().Ballot(has_hint);
      const uint32_t earlier = fault_ == Fault::kHintOrder ? ~1U << lane : ~(~0U << lane);
      if (has_hint) {
        signature.hints[count + simt::CountOnes(lanes & earlier)] =
            static_cast<uint8_t>(IndexOf(kTop, lane, r));
      }
      count += simt::CountOnes(lanes);
    }
    if (lane == 0) signature.hints[S::kOmega + row] = static_cast<uint8_t>(count);
    return count;
  }

  GPUSSL_DEVICE void WriteZ(Signature<S>& signature, int column, Poly y,
                            const Poly& product) const {
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) y.at[r] = S::kGamma1 - y.at[r] - CS1(product.at[r]);
    ring_.template Pack<S::kMaskBits>(y, signature.z[column]);
  }

  // WriteRest writes the digest, and the zeros that follow `count` hints and the signature.
  GPUSSL_DEVICE void WriteRest(Signature<S>& signature, const uint64_t* digest, int count) const {
    const int lane = ring_.lane();
    if (lane < S::kDigestBytes / 8) signature.digest[lane] = digest[lane] ^ Damage(Fault::kDigest);
    GPUSSL_NO_UNROLL
    for (int i = count + lane; i < Signature<S>::kHintBytes; i += simt::kWarp) {
      if (i < S::kOmega || i >= S::kOmega + S::kRows) signature.hints[i] = 0;
    }
  }

 private:
  GPUSSL_DEVICE static int32_t CS1(int32_t product) {
    return (product + (1 << (kPairShift - 1))) >> kPairShift;
  }
  GPUSSL_DEVICE static int32_t R0(int32_t w, int32_t product) {
    return (w >> 6) - product + (1 << kPairShift) * CS1(product);
  }

  [[nodiscard]] GPUSSL_DEVICE int Damage(Fault stage) const {
    return static_cast<int>(fault_ == stage && ring_.lane() == 0);
  }

  const Ring<Group> ring_;
  const KeyImage<S>& key_;
  const Fault fault_;
};

}  // namespace gpussl::mldsa
