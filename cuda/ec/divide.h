// Division modulo p or n by one warp, in Bernstein and Yang's division steps.
//
// The steps start from f = modulus and g = y, with delta = 1/2. Their published bound is 591 steps
// for 256 bits and 885 for 384, after which g is 0 and f is 1 or -1. A round finds the matrix of 30
// steps from the lowest limbs alone, and then applies it to the whole numbers. Each row of that
// matrix sums to at most 2^30 in size.
//
// Lanes 0 to 15 hold f and g. The others hold f * x / y and g * x / y modulo the modulus, to which
// a round adds the multiple q * modulus that makes them divisible by 2^30, with q at most 2^29 in
// size. So they grow by at most half the modulus in a round, and end below 16 times it.
//
// A number is spread over its 16 lanes as signed limbs of 30 bits, at most 2^29 + 1 in size. The
// highest lanes hold 0, so what passes round from one end to the other is 0.
//
// Secret: x, y and all that follows from them. They choose no branch, address or lane.
#pragma once

#include <cstdint>

#include "cuda/ec/field.h"

namespace gpussl::ec {

template <typename Curve, Field kField, typename Group>
class Divider {
 public:
  using Number = ec::Number<Curve>;

  GPUSSL_DEVICE explicit Divider(Group& group)
      : group_(group), lane_(group.thread() & (simt::kWarp - 1)) {}

  // Divide returns x / y, or any number if y is 0. Every lane of the warp must call it, with the
  // same x and y, and all get the result.
  GPUSSL_DEVICE Number Divide(const Number& x, const Number& y) {
    constexpr uint32_t kNegatedInverse = ModulusOf<Curve, kField>().negated_inverse.word[0];
    const bool is_upper = lane_ >= 16;
    const int32_t m = Spread(M::Value());
    int32_t limbs[2] = {is_upper ? 0 : m, Spread(Pick(MaskOf(is_upper), x, y))};
    int32_t eta = -1;  // -delta - 1/2.
    GPUSSL_NO_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int32_t f = From(limbs[0], 0);
      const int32_t g = From(limbs[1], 0);
      const auto lowest_f = static_cast<uint32_t>(FromOwnHalf(limbs[0], 0));
      const auto lowest_g = static_cast<uint32_t>(FromOwnHalf(limbs[1], 0));
      const Column column = Steps(f, g, eta);
      int32_t next[2];
      GPUSSL_UNROLL
      for (int row = 0; row < 2; ++row) {
        const int32_t u = From(column.entry[row], 0);
        const int32_t v = From(column.entry[row], 1);
        const int32_t q = Low((u * lowest_f + v * lowest_g) * kNegatedInverse);
        // This is at most 2^30 * (2^29 + 1) + 2^29 * (2^29 + 1) in size.
        const int64_t sum = int64_t{u} * limbs[0] + int64_t{v} * limbs[1] + int64_t{q} * m;
        const auto high = static_cast<int32_t>((sum + (1 << 29)) >> 30);
        next[row] = Carry(high + FromOwnHalf(Low(static_cast<uint32_t>(sum)), lane_ + 1));
        GPUSSL_ASSERT_BELOW(next[row] + (1 << 29) + 1, (1 << 30) + 3);
      }
      limbs[0] = next[0];
      limbs[1] = next[1];
    }
    GPUSSL_ASSERT_BELOW(is_upper ? 0U : static_cast<uint32_t>(limbs[1]), 1);
    const auto sign = static_cast<uint32_t>(From(limbs[0], 0));
    return Gather(static_cast<int32_t>(sign * limbs[0]));
  }

 private:
  using M = Modulo<Curve, kField>;
  static constexpr int kWords = Curve::kWords;
  static constexpr int kLimbs = 32 * kWords / 30 + 1;
  static constexpr int kRounds = (Curve::kDivisionSteps + 29) / 30;
  static_assert(kRounds <= 30 && 32 * kWords + 4 < 30 * kLimbs - 1 && kLimbs < 16);

  struct Column {
    int32_t entry[2];
  };

  GPUSSL_DEVICE int32_t From(int32_t limb, int lane) {
    return static_cast<int32_t>(group_.Shuffle(static_cast<uint32_t>(limb), lane));
  }
  GPUSSL_DEVICE int32_t FromOwnHalf(int32_t limb, int place) {
    return From(limb, (lane_ & 16) | (place & 15));
  }

  // Low returns the low 30 bits, signed.
  GPUSSL_DEVICE static int32_t Low(uint32_t x) { return static_cast<int32_t>(x << 2) >> 2; }
  // Carry passes the rest to the next lane. That is -1, 0 or 1 for a limb below 1.5 * 2^30 in size.
  GPUSSL_DEVICE int32_t Carry(int32_t limb) {
    return Low(static_cast<uint32_t>(limb)) + FromOwnHalf((limb + (1 << 29)) >> 30, lane_ + 15);
  }

  GPUSSL_DEVICE int32_t Spread(const Number& x) {
    uint32_t limb = 0;
    GPUSSL_UNROLL
    for (int j = 0; j < kLimbs; ++j) {
      const int i = 30 * j / 32;
      const uint32_t above = i + 1 < kWords ? x.word[(i + 1) % kWords] : 0;
      limb = simt::SelectIfEqual(lane_ & 15, j, simt::FunnelRight(x.word[i], above, 30 * j), limb);
    }
    return Carry(static_cast<int32_t>(limb % (1 << 30)));
  }

  // Even lanes follow the first column of the round's matrix, and odd lanes the second.
  GPUSSL_DEVICE Column Steps(int32_t f, int32_t g, int32_t& eta) const {
    int32_t above = 1 - (lane_ & 1);
    int32_t below = lane_ & 1;
    GPUSSL_UNROLL
    for (int step = 0; step < 30; ++step) {
      const int32_t odd = g & 1;
      const int32_t times = odd * (eta >> 31 | 1);
      const int32_t swap = -odd & eta >> 31;
      const int32_t next_g = g + times * f;
      const int32_t next_below = below + times * above;
      f ^= (f ^ g) & swap;
      above = 2 * (above ^ ((above ^ below) & swap));
      eta = (eta ^ swap) - 1;
      g = next_g >> 1;
      below = next_below;
    }
    return {{above, below}};
  }

  // Gather reduces the number in the upper lanes. Adding 32 times the modulus makes it positive.
  // Its top word is then below 48, and each R in it is worth R - modulus, which is below R / 2^31.
  GPUSSL_DEVICE Number Gather(int32_t limb) {
    const Number value = M::Value();
    const Number one = M::One();
    Number z;
    int64_t sum = 0;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      sum += int64_t{32} * value.word[i];
      GPUSSL_UNROLL
      for (int j = 0; j < kLimbs; ++j) {
        if (30 * j / 32 == i) sum += int64_t{From(limb, 16 + j)} << 30 * j % 32;
      }
      z.word[i] = static_cast<uint32_t>(sum);
      sum >>= 32;
    }
    GPUSSL_ASSERT_BELOW(sum, 48);
    uint64_t rest = 0;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      rest += z.word[i] + uint64_t{static_cast<uint32_t>(sum)} * one.word[i];
      z.word[i] = static_cast<uint32_t>(rest);
      rest >>= 32;
    }
    return M::Trim(z, static_cast<uint32_t>(rest));
  }

  Group& group_;
  const int lane_;
};

template <typename Curve, Field kField, typename Group>
GPUSSL_DEVICE Number<Curve> Divide(Group& group, const Number<Curve>& x, const Number<Curve>& y) {
  return Divider<Curve, kField, Group>(group).Divide(x, y);
}

}  // namespace gpussl::ec
