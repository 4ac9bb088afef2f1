// k * G as a sum of terms from a table, and how each plan's table is laid out.
//
// k * G and (n - k) * G have the same x, so the odd one of the two scalars is taken. With W windows
// of w bits, and b_i the window of scalar + 2^(w * W) that starts at bit w * i + 1,
//
//     scalar = sum of t_i * 2^(w * i),    t_i = 2 * b_i + 1 - 2^w.
//
// Every t_i is odd. Entry e of window i is (2 * e + 1) * 2^(w * i) * G, so a sum needs no doubling
// and meets no zero digit. An entry is the words of x * R and then those of y * R, and is read in
// four pieces of equal length.
//
// Secret: k, the scalar and its digits. Each plan reads every entry of a window. Public: i.
#pragma once

#include <cstdint>

#include "cuda/ec/field.h"

namespace gpussl::ec {

struct Digit {
  uint32_t entry;
  Mask is_negative;
};

template <typename Curve, int kWindowBits>
struct Windows {
  static constexpr int kWords = Curve::kWords;
  static constexpr int kBits = kWindowBits;
  static constexpr int kCount = (32 * kWords + kBits - 1) / kBits;
  static constexpr int kEntries = 1 << (kBits - 1);
  static constexpr int kPieceWords = kWords / 2;

  // Recode takes a k from 1 to n - 1. The slot's extra word gets the bit 2^(w * W).
  GPUSSL_DEVICE static void Recode(const Number<Curve>& k, Slot<kWords>& scalar) {
    scalar.Set(Odd(k));
    scalar.word[kWords] = kTop;
  }

  GPUSSL_DEVICE static Mask IsRecoded(const Number<Curve>& k, const Slot<kWords>& scalar) {
    return Equal(scalar.GetAfresh(), Odd(k)) &
           simt::SelectIfEqual(simt::LoadAfresh(scalar.word[kWords]), kTop, ~0U, 0);
  }

  GPUSSL_DEVICE static Digit DigitOf(const Slot<kWords>& scalar, uint32_t i) {
    const uint32_t at = kBits * i + 1;
    const uint32_t bits = simt::FunnelRight(scalar.word[at / 32], scalar.word[at / 32 + 1], at);
    const Mask is_negative = (bits >> (kBits - 1) & 1) - 1;
    return {(bits ^ is_negative) % kEntries, is_negative};
  }

 private:
  static constexpr uint32_t kTop = 1U << (kCount * kBits - 32 * kWords);

  GPUSSL_DEVICE static Number<Curve> Odd(const Number<Curve>& k) {
    return Modulo<Curve, kN>::NegateIf((k.word[0] & 1) - 1, k);
  }
};

template <typename Curve>
struct LatencyTable {
  using W = Windows<Curve, Curve::kLatencyWindow>;

  // Thread 4 * i + piece reads that piece of window i, for two entries in turn.
  simt::Quad quads[W::kEntries / 2][Curve::kWords / 4][4 * W::kCount];
  Number<Curve> factors[8];  // For each lane of an addition, times R.
};

// A window is the right-hand side of a product of bytes, with a row to each entry. Column 2 * piece
// + j of tile 2 * word + half is byte 2 * half + j of that word of that piece.
template <typename Curve>
struct ThroughputTable {
  using W = Windows<Curve, 9>;
  static constexpr int kPartEntries = 128;  // The depth of one product.

  // A lane's two quads are its four RightFragments of a tile.
  using Tile = simt::Quad[2][simt::kWarp];
  Tile tiles[W::kCount][W::kEntries / kPartEntries][Curve::kWords];
};

// These hold no secret.
template <typename Curve>
struct Tables {
  ThroughputTable<Curve> throughput;
  LatencyTable<Curve> latency;
};

}  // namespace gpussl::ec
