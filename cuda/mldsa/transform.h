// The number-theoretic transform of a polynomial modulo X^256 + 1 and q, by one warp.
//
// Each lane holds eight coefficients, so three of the eight layers need only its own registers.
// Between them the coefficients pass through shared memory. The forward transform is the
// standard's. The inverse is a cyclic transform and then a twist, so that it can use the same
// butterfly, and ends fully reduced. It leaves out the division by 256, which the key supplies.
//
// A product with a twiddle w is Barrett's, with w' = w 2^32 / q, rounded: y w - q floor(y w' /
// 2^32). The rounding of w' is worth at most |y| / 2^33 in the quotient, so for |y| < 2^27 the
// product lies between -q / 64 and 65 q / 64. With the quotient rounded too, it is below 33 q / 64
// in size.
//
// Lanes:  every lane of the warp must make each call.
// Secret: all coefficients.
#pragma once

#include <cstdint>

#include "cuda/mldsa/keccak.h"
#include "cuda/mldsa/layout.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/integers.h"

#define GPUSSL_ASSERT_SMALLER(value, limit) \
  GPUSSL_ASSERT_BELOW(int64_t{value} + (limit), 2 * (limit))

namespace gpussl::mldsa {

inline constexpr int kHeld = kDegree / simt::kWarp;

// A lane's share of a polynomial.
struct Poly {
  int32_t at[kHeld];
};

// A layout says which three bits of a coefficient's index choose the register: from this bit up.
// Polynomials are in kTop, and their transforms in kBottom.
enum Layout { kBottom = 0, kMiddle = 2, kTop = 5 };

GPUSSL_PORTABLE constexpr int IndexOf(Layout layout, int lane, int r) {
  return (lane >> layout << 3 | r) << layout | (lane & ((1 << layout) - 1));
}

// Four spare words after every 32 keep all three layouts free of bank conflicts.
struct alignas(16) Exchange {
  int32_t at[kDegree + kDegree / 8];
};
GPUSSL_PORTABLE constexpr int Spaced(int index) { return index + index / 32 * 4; }

GPUSSL_DEVICE Poly Joined(StoredPoly::Four low, StoredPoly::Four high) {
  return {
      {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]}};
}

GPUSSL_DEVICE StoredPoly::Four HalfOf(const Poly& p, int half) {
  return {{p.at[4 * half], p.at[4 * half + 1], p.at[4 * half + 2], p.at[4 * half + 3]}};
}

template <Layout kFrom, Layout kTo, typename Group>
GPUSSL_DEVICE void Transpose(Group& group, Poly& p, Exchange& exchange) {
  int32_t* const from = exchange.at + Spaced(IndexOf(kFrom, LaneOf(group), 0));
  const int32_t* const to = exchange.at + Spaced(IndexOf(kTo, LaneOf(group), 0));
  group.WarpBarrier();
  if constexpr (kFrom == kBottom) {
    reinterpret_cast<StoredPoly::Four*>(from)[0] = HalfOf(p, 0);
    reinterpret_cast<StoredPoly::Four*>(from)[1] = HalfOf(p, 1);
  } else {
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) from[Spaced(r << kFrom)] = p.at[r];
  }
  group.WarpBarrier();
  if constexpr (kTo == kBottom) {
    const auto* const halves = reinterpret_cast<const StoredPoly::Four*>(to);
    p = Joined(halves[0], halves[1]);
  } else {
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) p.at[r] = to[Spaced(r << kTo)];
  }
}

struct alignas(8) Twiddle {
  int32_t value;     // At most q / 2 in size.
  int32_t quotient;  // w'.
};

// Both fit before their casts, which CUDA 12.0 does not wrap around in a constant.
constexpr Twiddle TwiddleOf(int64_t residue) {
  const int64_t excess = residue > kQ / 2 ? 1 : 0;
  return {static_cast<int32_t>(residue - excess * kQ),
          static_cast<int32_t>(((residue << 32) + kQ / 2) / kQ - (excess << 32))};
}

// These two return the n-th twiddle that a lane uses, layer by layer.
constexpr Twiddle ForwardTwiddle(int n, int lane) {
  for (int bit = 7;; --bit) {
    const Layout layout = bit >= 5 ? kTop : bit >= 2 ? kMiddle : kBottom;
    const int step = 2 << (bit - layout);
    if (n < kHeld / step) {
      return TwiddleOf(Zeta((kDegree + IndexOf(layout, lane, n * step)) >> (bit + 1)));
    }
    n -= kHeld / step;
  }
}

constexpr Twiddle InverseTwiddle(int n, int lane) {
  for (int bit = 0; bit < 8; ++bit) {
    const Layout layout = bit >= 5 ? kTop : bit >= 3 ? kMiddle : kBottom;
    if (n < 1 << (bit - layout)) {
      return TwiddleOf(RootPower(-(IndexOf(layout, lane, n) % (1 << bit)) * (kDegree >> bit)));
    }
    n -= 1 << (bit - layout);
  }
  return TwiddleOf(RootPower(-IndexOf(kTop, lane, n)));  // The twist.
}

template <int kForward, int kInverse, int kLanes>
struct alignas(16) TwiddleTable {
  Twiddle forward[kForward][kLanes];
  Twiddle inverse[kInverse][kLanes];

  static constexpr TwiddleTable From(int first) {
    TwiddleTable table = {};
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int n = 0; n < kForward; ++n) table.forward[n][lane] = ForwardTwiddle(first + n, lane);
      for (int n = 0; n < kInverse; ++n) table.inverse[n][lane] = InverseTwiddle(first + n, lane);
    }
    return table;
  }
};

// The first seven of each transform are the same in every lane. A block copies the rest to its
// shared memory.
using CommonTwiddles = TwiddleTable<7, 7, 1>;
using Twiddles = TwiddleTable<13, 21, simt::kWarp>;
GPUSSL_COMMON_TABLE CommonTwiddles kCommonTwiddles = CommonTwiddles::From(0);
GPUSSL_LANES_TABLE Twiddles kTwiddles = Twiddles::From(7);

GPUSSL_DEVICE void Butterfly(int32_t& x, int32_t& y, Twiddle w) {
  const auto unsigned_x = static_cast<uint32_t>(x);
  uint32_t sum = static_cast<uint32_t>(y) * w.value + unsigned_x;
  sum = simt::Settled(sum + simt::SignedHighProduct(y, w.quotient) * (0U - kQ));
  y = static_cast<int32_t>(2 * unsigned_x - sum);
  x = static_cast<int32_t>(sum);
}

template <int kStride, int kLanes>
GPUSSL_DEVICE void ForwardLayer(Poly& p, const Twiddle (*table)[kLanes], int lane) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int r = 0; r < kHeld; ++r) {
    if ((r & kStride) == 0) Butterfly(p.at[r], p.at[r + kStride], table[r / kStride / 2][lane]);
  }
}

template <int kStride, int kLanes>
GPUSSL_DEVICE void InverseLayer(Poly& p, const Twiddle (*table)[kLanes], int lane) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int r = 0; r < kHeld; ++r) {
    if ((r & kStride) != 0) continue;
    int32_t& x = p.at[r];
    int32_t& y = p.at[r + kStride];
    if (kLanes == 1 && r % kStride == 0) {  // The twiddle is 1.
      const int32_t difference = x - y;
      x += y;
      y = difference;
    } else {
      Butterfly(x, y, table[r % kStride][lane]);
    }
  }
}

// The kernels call these two from several places, and all their code must fit the instruction
// cache.
//
// ForwardTransform takes coefficients of up to 2^19 in size. Each layer adds less than 65 q / 64,
// so they end below 9 q.
template <typename Group>
GPUSSL_OUTLINED Poly ForwardTransform(Group& group, Poly p, Exchange& exchange,
                                      const Twiddles& twiddles) {
  const int lane = LaneOf(group);
  ForwardLayer<4>(p, kCommonTwiddles.forward, 0);
  ForwardLayer<2>(p, kCommonTwiddles.forward + 1, 0);
  ForwardLayer<1>(p, kCommonTwiddles.forward + 3, 0);
  Transpose<kTop, kMiddle>(group, p, exchange);
  ForwardLayer<4>(p, twiddles.forward, lane);
  ForwardLayer<2>(p, twiddles.forward + 1, lane);
  ForwardLayer<1>(p, twiddles.forward + 3, lane);
  Transpose<kMiddle, kBottom>(group, p, exchange);
  ForwardLayer<2>(p, twiddles.forward + 7, lane);
  ForwardLayer<1>(p, twiddles.forward + 9, lane);
  GPUSSL_UNROLL
  for (int r = 0; r < kHeld; ++r) GPUSSL_ASSERT_SMALLER(p.at[r], 9 * kQ);
  return p;
}

// InverseTransform takes coefficients below q in size. Three layers at most double them and five
// add less than 65 q / 64 each, so they stay below 14 q. They end below 33 q / 64, so a result that
// is below 31 q / 64 in size is exact.
template <typename Group>
GPUSSL_OUTLINED Poly InverseTransform(Group& group, Poly p, Exchange& exchange,
                                      const Twiddles& twiddles) {
  static_assert(14 * kQ < 1 << 27);
  const int lane = LaneOf(group);
  InverseLayer<1>(p, kCommonTwiddles.inverse, 0);
  InverseLayer<2>(p, kCommonTwiddles.inverse + 1, 0);
  InverseLayer<4>(p, kCommonTwiddles.inverse + 3, 0);
  Transpose<kBottom, kMiddle>(group, p, exchange);
  InverseLayer<2>(p, twiddles.inverse, lane);
  InverseLayer<4>(p, twiddles.inverse + 2, lane);
  Transpose<kMiddle, kTop>(group, p, exchange);
  InverseLayer<1>(p, twiddles.inverse + 6, lane);
  InverseLayer<2>(p, twiddles.inverse + 7, lane);
  InverseLayer<4>(p, twiddles.inverse + 9, lane);
  GPUSSL_UNROLL
  for (int r = 0; r < kHeld; ++r) {
    GPUSSL_ASSERT_SMALLER(p.at[r], 14 * kQ);
    const Twiddle w = twiddles.inverse[13 + r][lane];
    const auto nearest =
        static_cast<uint32_t>(simt::SignedMad(p.at[r], w.quotient, int64_t{1} << 31) >> 32);
    p.at[r] = static_cast<int32_t>(static_cast<uint32_t>(p.at[r]) * w.value - nearest * kQ);
    GPUSSL_ASSERT_SMALLER(p.at[r], 33 * kQ / 64);
  }
  return p;
}

// Ring is one warp's arithmetic on polynomials.
template <typename Group>
class Ring {
 public:
  GPUSSL_DEVICE Ring(Group& group, Exchange& exchange, const Twiddles& twiddles)
      : group_(group), exchange_(exchange), twiddles_(twiddles) {}

  [[nodiscard]] GPUSSL_DEVICE Group& group() const { return group_; }
  [[nodiscard]] GPUSSL_DEVICE int lane() const { return LaneOf(group_); }

  // A lane loads only what it stored itself, or what was stored before a barrier.
  [[nodiscard]] GPUSSL_DEVICE Poly Load(const StoredPoly& from) const {
    return Joined(from.at[0][lane()], from.at[1][lane()]);
  }
  GPUSSL_DEVICE void Store(StoredPoly& to, const Poly& p) const {
    to.at[0][lane()] = HalfOf(p, 0);
    to.at[1][lane()] = HalfOf(p, 1);
  }

  [[nodiscard]] GPUSSL_DEVICE Poly Forward(const Poly& p) const {
    return ForwardTransform(group_, p, exchange_, twiddles_);
  }

  // Dot returns the sum of the products of a key's polynomials with transformed ones, transformed
  // back. Eight products stay below 36 q^2, so Montgomery's reduction leaves less than 0.6 q.
  template <int kCount>
  [[nodiscard]] GPUSSL_DEVICE Poly Dot(const StoredPoly* key, const Poly (&p)[kCount]) const {
    static_assert(kCount <= 8);
    int64_t sums[kHeld] = {};
    GPUSSL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Poly factor = Load(key[i]);
      GPUSSL_UNROLL
      for (int r = 0; r < kHeld; ++r) sums[r] = simt::SignedMad(factor.at[r], p[i].at[r], sums[r]);
    }
    Poly reduced;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      const auto multiple = static_cast<int32_t>(static_cast<uint32_t>(sums[r]) * kNegatedInverse);
      reduced.at[r] = static_cast<int32_t>(simt::SignedMad(multiple, kQ, sums[r]) >> 32);
      GPUSSL_ASSERT_SMALLER(reduced.at[r], kQ);
    }
    return InverseTransform(group_, reduced, exchange_, twiddles_);
  }

  [[nodiscard]] GPUSSL_DEVICE Poly Times(const StoredPoly& key, const Poly& p) const {
    const Poly only[] = {p};
    return Dot(&key, only);
  }

  // Unpack reads numbers of kBits each, least significant bit first.
  template <int kBits>
  [[nodiscard]] GPUSSL_DEVICE Poly Unpack(const void* from) const {
    const int first_bit = kBits * lane();
    const uint32_t* const low = static_cast<const uint32_t*>(from) + first_bit / 32;
    const uint32_t* const high = static_cast<const uint32_t*>(from) + (first_bit + kBits - 1) / 32;
    Poly p;
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      const uint32_t bits = simt::FunnelRight(low[kBits * r], high[kBits * r], first_bit);
      p.at[r] = static_cast<int32_t>(bits & ((1U << kBits) - 1));
    }
    return p;
  }

  // Pack writes them, each from 0 to 2^kBits - 1. A lane writes kBits bytes.
  template <int kBits>
  GPUSSL_DEVICE void Pack(Poly p, void* to) const {
    Transpose<kTop, kBottom>(group_, p, exchange_);
    uint32_t words[kBits / 4 + 1] = {};
    GPUSSL_UNROLL
    for (int r = 0; r < kHeld; ++r) {
      GPUSSL_ASSERT_BELOW(p.at[r], 1 << kBits);
      const int word = r * kBits / 32;
      const int shift = r * kBits % 32;
      words[word] += static_cast<uint32_t>(p.at[r]) << shift;
      if (shift + kBits > 32) words[word + 1] = static_cast<uint32_t>(p.at[r]) >> (32 - shift);
    }
    if constexpr (kBits % 4 == 0) {
      uint32_t* const own = static_cast<uint32_t*>(to) + lane() * (kBits / 4);
      GPUSSL_UNROLL
      for (int i = 0; i < kBits / 4; ++i) own[i] = words[i];
    } else {
      uint16_t* const own = static_cast<uint16_t*>(to) + lane() * (kBits / 2);
      GPUSSL_UNROLL
      for (int i = 0; i < kBits / 2; ++i)
        own[i] = static_cast<uint16_t>(words[i / 2] >> i % 2 * 16);
    }
  }

 private:
  Group& group_;
  Exchange& exchange_;
  const Twiddles& twiddles_;
};

}  // namespace gpussl::mldsa
