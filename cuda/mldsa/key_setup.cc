#include "cuda/mldsa/key_setup.h"

#include <array>
#include <cstddef>
#include <cstring>

#include "cuda/base/wiped.h"
#include "cuda/mldsa/keccak.h"
#include "cuda/simt/reveal.h"

namespace gpussl::mldsa {
namespace {

constexpr size_t kSeedBytes = 32;  // Of rho and of K.
constexpr size_t kTrBytes = 64;
constexpr int kPublicBits = 10;  // Of a coefficient of t1.

// Each is from 0 to q - 1.
using Residues = std::array<uint32_t, kDegree>;

// Shake is for public bytes. OpenSSL's would call a program's allocator from gpussl's own thread.
class Shake {
 public:
  explicit Shake(int bits) : rate_(sizeof(state_) - bits / 4) {}

  void Absorb(uint8_t byte) {
    Flip(at_, byte);
    if (++at_ == rate_) Turn();
  }
  void Absorb(std::span<const uint8_t> bytes) {
    for (const uint8_t byte : bytes) Absorb(byte);
  }
  void Finish() {
    Flip(at_, kPadFirst);
    Flip(rate_ - 1, kPadLast >> 56);
    Turn();
  }
  uint8_t Squeeze() {
    if (at_ == rate_) Turn();
    const size_t at = at_++;
    return static_cast<uint8_t>(state_[at / 8] >> at % 8 * 8);
  }

 private:
  void Flip(size_t at, uint64_t byte) { state_[at / 8] ^= byte << at % 8 * 8; }
  void Turn() {
    Permute(state_);
    at_ = 0;
  }

  uint64_t state_[kStateWords] = {};
  const size_t rate_;
  size_t at_ = 0;
};

// Reduced takes a number below 2 q.
uint32_t Reduced(uint32_t x) { return simt::Smaller(x, x - kQ); }

// Times returns x y / 2^32. It uses no division, whose time can depend on its operands.
uint32_t Times(uint32_t x, uint32_t y) {
  const uint64_t product = uint64_t{x} * y;
  const uint32_t multiple = static_cast<uint32_t>(product) * kNegatedInverse;
  return Reduced(static_cast<uint32_t>((product + uint64_t{multiple} * kQ) >> 32));
}

// TimesRadix undoes that division for a constant.
constexpr uint32_t TimesRadix(int64_t constant) {
  return static_cast<uint32_t>((constant << 32) % kQ);
}

constexpr uint32_t kInverseOfDegree = kQ - (kQ - 1) / kDegree;
constexpr Residues kZetas = [] {
  Residues zetas = {};
  for (int i = 0; i < kDegree; ++i) zetas[i] = TimesRadix(Zeta(i));
  return zetas;
}();

// These two are the standard's algorithms 41 and 42.
void Transform(Residues& p) {
  for (int length = kDegree / 2, next = 1; length != 0; length /= 2) {
    for (int start = 0; start < kDegree; start += 2 * length, ++next) {
      for (int i = start; i < start + length; ++i) {
        const uint32_t product = Times(p[i + length], kZetas[next]);
        p[i + length] = Reduced(p[i] + kQ - product);
        p[i] = Reduced(p[i] + product);
      }
    }
  }
}

// The second also undoes one division by 2^32.
void TransformBack(Residues& p) {
  for (int length = 1, next = kDegree - 1; length < kDegree; length *= 2) {
    for (int start = 0; start < kDegree; start += 2 * length, --next) {
      for (int i = start; i < start + length; ++i) {
        const uint32_t difference = p[i + length] + kQ - p[i];
        p[i] = Reduced(p[i] + p[i + length]);
        p[i + length] = Times(difference, kZetas[next]);
      }
    }
  }
  for (uint32_t& x : p) x = Times(x, TimesRadix(TimesRadix(kInverseOfDegree)));
}

// EntryOfA is the standard's RejNTTPoly. All of it is public.
Residues EntryOfA(std::span<const uint8_t> rho, int row, int column) {
  Shake hash(128);
  hash.Absorb(rho);
  hash.Absorb(column);
  hash.Absorb(row);
  hash.Finish();
  Residues entry;
  for (int i = 0; i < kDegree;) {
    uint32_t draw = hash.Squeeze();
    draw |= hash.Squeeze() << 8;
    draw |= (hash.Squeeze() & 0x7f) << 16;
    if (draw < kQ) entry[i++] = draw;
  }
  return entry;
}

// Field returns the i-th number of `bits` bits in `bytes`.
uint32_t Field(std::span<const uint8_t> bytes, int i, int bits) {
  uint32_t window = 0;
  for (int at = ((i + 1) * bits - 1) / 8; at >= i * bits / 8; --at) {
    window = window << 8 | bytes[at];
  }
  return window >> i * bits % 8 & ((1U << bits) - 1);
}

// Store takes a transformed polynomial, and its place in the image.
void Store(const Residues& p, std::span<uint8_t> image, size_t offset, int index) {
  Wiped<StoredPoly> stored;
  for (int i = 0; i < kDegree; ++i) {
    const uint32_t scaled = Times(p[i], TimesRadix(TimesRadix(kInverseOfDegree)));
    stored.at[i / 4 % 2][i / 8].at[i % 4] = static_cast<int32_t>(Reduced(scaled + kQ / 2)) - kQ / 2;
  }
  std::memcpy(&image[offset + index * sizeof(StoredPoly)], stored.at, sizeof(StoredPoly));
}

// Expansion follows the standard's algorithm 6, from s1 and s2 on.
template <typename S>
class Expansion {
 public:
  Expansion(std::span<const uint8_t> key, std::span<uint8_t> image)
      : rho_(key.first(kSeedBytes)),
        tr_(key.subspan(2 * kSeedBytes, kTrBytes)),
        secrets_(key.subspan(2 * kSeedBytes + kTrBytes)),
        t0_(key.last(32 * S::kRows * kDroppedBits)),
        image_(image) {
    std::memcpy(&image[offsetof(KeyImage<S>, seed)], &key[kSeedBytes], kSeedBytes);
  }

  // Run returns 0 if the key agrees with itself.
  uint32_t Run() {
    public_key_.Absorb(rho_);
    for (int column = 0; column < S::kColumns; ++column) {
      ReadSecret(column, s1_[column]);
      Transform(s1_[column]);
    }
    for (int row = 0; row < S::kRows; ++row) ExpandRow(row);
    public_key_.Finish();
    for (const uint8_t byte : tr_) wrong_ |= byte ^ public_key_.Squeeze();
    return wrong_;
  }

 private:
  void ReadSecret(int index, Residues& s) {
    for (int i = 0; i < kDegree; ++i) {
      const uint32_t field = Field(secrets_, index * kDegree + i, S::kSecretBits);
      wrong_ |= (2 * S::kEta - field) >> 31;
      s[i] = Reduced(kQ + S::kEta - field);
    }
  }

  void ExpandRow(int row) {
    constexpr size_t kMatrix = offsetof(KeyImage<S>, matrix);
    const int first_entry = row * (S::kColumns + 1);
    Wiped<Residues> t;
    for (int column = 0; column < S::kColumns; ++column) {
      const Residues entry = EntryOfA(rho_, row, column);
      for (int i = 0; i < kDegree; ++i) t[i] = Reduced(t[i] + Times(entry[i], s1_[column][i]));
      Store(entry, image_, kMatrix, first_entry + column);
    }
    TransformBack(t);
    Wiped<Residues> s2;
    ReadSecret(S::kColumns + row, s2);
    for (int i = 0; i < kDegree; ++i) t[i] = Reduced(t[i] + s2[i]);

    Residues minus_high;
    Round(row, t, minus_high);
    Transform(minus_high);
    Store(minus_high, image_, kMatrix, first_entry + S::kColumns);
    Transform(t);
    Store(t, image_, offsetof(KeyImage<S>, t0), row);

    Transform(s2);
    for (int i = 0; i < kDegree && row < S::kColumns; ++i) {
      s2[i] = Reduced(s2[i] + Times(s1_[row][i], TimesRadix(1 << kPairShift)));
    }
    Store(s2, image_, offsetof(KeyImage<S>, pair), row);
  }

  // Round is Power2Round. It leaves t0 in `t`, gives -2^d t1, and hashes t1.
  void Round(int row, Residues& t, Residues& minus_high) {
    constexpr uint32_t kHalf = 1 << (kDroppedBits - 1);
    uint32_t unhashed = 0;
    for (int i = 0, bits = 0; i < kDegree; ++i) {
      const uint32_t t1 = (t[i] + kHalf - 1) >> kDroppedBits;
      const uint32_t t0 = t[i] - (t1 << kDroppedBits);
      wrong_ |= (kHalf - t0) ^ Field(t0_, row * kDegree + i, kDroppedBits);
      t[i] = Reduced(t0 + kQ);
      minus_high[i] = Reduced(kQ - (t1 << kDroppedBits));
      unhashed |= t1 << bits;
      for (bits += kPublicBits; bits >= 8; bits -= 8, unhashed >>= 8) public_key_.Absorb(unhashed);
    }
  }

  const std::span<const uint8_t> rho_, tr_, secrets_, t0_;
  const std::span<uint8_t> image_;
  Wiped<std::array<Residues, S::kColumns>> s1_;  // Transformed.
  Shake public_key_{256};
  uint32_t wrong_ = 0;
};

}  // namespace

template <typename S>
bool PrepareKey(std::span<const uint8_t> key, std::span<uint8_t> image) {
  if (key.size() != S::kPrivateKeyBytes || image.size() != sizeof(KeyImage<S>)) return false;
  return simt::Reveal(static_cast<uint32_t>(Expansion<S>(key, image).Run() == 0)) != 0;
}

// The image follows from rho, K, s1 and s2 alone, so the rest of this key need not agree with them.
template <typename S>
void PrepareSample(std::span<uint8_t> image) {
  constexpr uint8_t kFields = 0x11;  // No field of 3 or 4 bits then exceeds 4.
  std::array<uint8_t, S::kPrivateKeyBytes> key;
  key.fill(kFields);
  Expansion<S>(key, image).Run();
}

template bool PrepareKey<Set<0>>(std::span<const uint8_t>, std::span<uint8_t>);
template bool PrepareKey<Set<1>>(std::span<const uint8_t>, std::span<uint8_t>);
template bool PrepareKey<Set<2>>(std::span<const uint8_t>, std::span<uint8_t>);
template void PrepareSample<Set<0>>(std::span<uint8_t>);
template void PrepareSample<Set<1>>(std::span<uint8_t>);
template void PrepareSample<Set<2>>(std::span<uint8_t>);

}  // namespace gpussl::mldsa
