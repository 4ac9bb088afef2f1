// The shape of the latency plan, and its constants. chain.h has the algebra and the names.
#pragma once

#include <cstdint>

#include "cuda/rsa/residue.h"
#include "cuda/rsa/task.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

struct LatencyParameters {
  int radix;            // A step squares or cubes.
  int tiles;            // Of the matrix, in each warp: 5, 7 or 9.
  int resident_blocks;  // On one multiprocessor; caps registers.
};

inline constexpr LatencyParameters kLatencyParameters[kSizes] = {
    {3, 5, 2}, {3, 7, 2}, {2, 7, 2}, {2, 9, 2}};
inline constexpr int kLatencyBits = 30;        // Every prime is just below 2^kLatencyBits.
inline constexpr int kLatencySpreadBits = 40;  // A step leaves numbers below 2^40 p.
inline constexpr int kLatencyWarps = 4;        // One for each scheduler of a multiprocessor.
inline constexpr int kLatencyThreads = kLatencyWarps * simt::kWarp;

// Recombination leaves the output times 2^64. Its two factors bring these shares of that.
inline constexpr int kCrtFactorBits = 48;
inline constexpr int kCrtWeightBits = 64 - kCrtFactorBits;

// DigitsIn returns how many digits of radix 2 or 3 hold any number of `bits` bits.
GPUSSL_PORTABLE constexpr int DigitsIn(int bits, int radix) {
  constexpr int kLog3Of2 = 41349;  // Times 2^16, rounded up.
  return radix == 2 ? bits : (bits * kLog3Of2 + 0xffff) >> 16;
}
// An exponent's digits are packed with radix - 1 bits to each.
GPUSSL_PORTABLE constexpr int DigitsPerWord(int radix) { return 32 / (radix - 1); }

// The check works with fractions of this precision.
GPUSSL_PORTABLE constexpr int FractionLimbs(int prime_limbs) { return prime_limbs + 2; }

// Where each residue stands in a block.
//
// A tile is an mma's 16 rows. A warp's residues come in groups of eight, and a group takes two
// tiles: one for the low halves of its entries and one for the high halves. The last, short group
// takes one tile, in which each pair of rows has both halves: for three residues, and for the n_i.
//
// A residue's slot is its column of the matrix, and its index in every table. Each warp has 32
// slots for its first four groups. A fifth group is the tail, whose slots follow all of those.
// Slots without a residue are holes, and all their constants are zeros.
class SlotMap {
 public:
  static constexpr int kFirstOfTail = kLatencyThreads;
  static constexpr int kCountsRow = 6;  // Of the short group.

  GPUSSL_PORTABLE constexpr explicit SlotMap(int tiles) : tiles_(tiles) {}

  GPUSSL_PORTABLE constexpr int short_group() const { return tiles_ / 2; }
  GPUSSL_PORTABLE constexpr bool has_tail() const { return short_group() == 4; }
  GPUSSL_PORTABLE constexpr int residues() const { return kLatencyWarps * (4 * tiles_ - 1); }
  GPUSSL_PORTABLE constexpr int slots() const { return kFirstOfTail + (has_tail() ? 16 : 0); }

  GPUSSL_PORTABLE constexpr bool IsHole(int slot) const {
    if (slot >= kFirstOfTail) return slot % 4 == kCountsRow / 2;
    const int group = slot / 16 % 2 + slot % 2 * 2;
    const int row = slot % 16 / 2;
    return group > short_group() || (group == short_group() && (row % 2 != 0 || row == kCountsRow));
  }
  // The entries of even groups carry a factor of 2^16: see Chain::Join.
  GPUSSL_PORTABLE static constexpr bool IsInEvenGroup(int slot) {
    return slot < kFirstOfTail && slot / 16 % 2 == 0;
  }

  // Lane 4 r + t holds a part of row r of each group.
  GPUSSL_PORTABLE constexpr int OfRow(int thread, int group) const {
    const int row = thread % simt::kWarp / 4;
    return Of(thread / simt::kWarp, group, group == short_group() ? row & ~1 : row);
  }
  // Its part has four neighbouring columns for each word of the right operand. This is the first.
  // A warp's own slots come before the others'.
  GPUSSL_PORTABLE static constexpr int OfColumns(int thread, int word) {
    if (word == 2 * kLatencyWarps) return kFirstOfTail + thread % 4 * 4;
    return (thread / simt::kWarp ^ word / 2) * simt::kWarp + thread % 4 * 8 + word % 2 * 4;
  }
  // Lane 4 r + 2 n + h owns, of number n, row r of group h, of group h + 2 and of the tail.
  GPUSSL_PORTABLE static constexpr int OfWord(int thread, int word) {
    return Of(thread / simt::kWarp, word == 2 ? 4 : 2 * word + thread % 2,
              thread % simt::kWarp / 4);
  }

 private:
  GPUSSL_PORTABLE static constexpr int Of(int warp, int group, int row) {
    if (group == 4) return kFirstOfTail + 4 * warp + row / 2;
    return warp * simt::kWarp + group % 2 * 16 + 2 * row + group / 2;
  }

  int tiles_;
};

template <int kSize>
struct LatencyShape {
  static constexpr int kRadix = kLatencyParameters[kSize].radix;
  static constexpr int kTiles = kLatencyParameters[kSize].tiles;
  static constexpr int kShort = SlotMap(kTiles).short_group();
  static constexpr bool kTail = SlotMap(kTiles).has_tail();
  static constexpr int kResidues = SlotMap(kTiles).residues();
  static constexpr int kSlots = SlotMap(kTiles).slots();
  static constexpr int kOwned = kTail ? 3 : 2;  // Words of a number, in each thread.
  static constexpr int kWords = kSlots / 16;    // Of a row or a column, in each lane.
  static constexpr int kSteps = (kWords + 1) / 2;

  static constexpr int kPrimeLimbs = PrimeLimbs(kSize);
  static constexpr int kModulusLimbs = 2 * kPrimeLimbs;
  static constexpr int kResultLimbs = kModulusLimbs + 3;  // For 2^64 times twice the modulus.
  static constexpr int kFractionLimbs = FractionLimbs(kPrimeLimbs);
  static constexpr int kMostDigits = DigitsIn(32 * kPrimeLimbs, kRadix);

  // M > 2^kWholeBits, by kGapBits. It must hold four times a product.
  static constexpr int kWholeBits = kLatencyBits * kResidues - 1;
  static_assert(kWholeBits >= kRadix * (32 * kPrimeLimbs + kLatencySpreadBits) + 2);
  static_assert(kWholeBits >= 32 * kModulusLimbs + kLatencySpreadBits + kCrtFactorBits + 2);
  static_assert(kMostDigits <= kMaxPrimeLimbs * DigitsPerWord(kRadix));
  static_assert(kTiles == 5 || kTiles == 7 || kTiles == 9);
};

using LargestLatencyShape = LatencyShape<kSizes - 1>;
inline constexpr int kMaxSlots = LargestLatencyShape::kSlots;

// Constants of one residue, modulo its prime m_j. No key enters them.
struct alignas(16) LatencyConstants {
  Prime prime;
  uint32_t one;         // The word of 1, which is the scale s_j.
  uint32_t limb_scale;  // Turns the absorbed limbs of a modulus-sized number into its word.
  uint32_t powers[6];   // 2^(16 (k - 1)).
  uint32_t to_digit;    // Turns the word of x into x / M_j.
  uint32_t to_share;    // The same for a word times LatencyHalf::own, and 2^kCrtWeightBits.
};

struct LatencyTables {
  // n_i * 2^64 / m_i modulo m_j, by group, word and thread, for the four columns i of that word.
  // The row of the counts has each n_i.
  simt::Quad inverses[LargestLatencyShape::kShort + 1][LargestLatencyShape::kWords]
                     [kLatencyThreads];
  LatencyConstants by_slot[kMaxSlots];
  // The low limbs of -M. Then, for four slots at a time, those of each M_j, and the limbs of each
  // 2^(32 kFractionLimbs) / m_j, rounded down.
  uint32_t minus_m[LargestLatencyShape::kResultLimbs];
  simt::Quad cofactors[kMaxSlots / 4][LargestLatencyShape::kResultLimbs];
  simt::Quad reciprocals[kMaxSlots / 4][LargestLatencyShape::kFractionLimbs];
};

// One prime p of a key, by slot, and its exponent. All are secret.
struct LatencyHalf {
  // What a block makes the matrix from.
  simt::Quad quotients[kMaxSlots / 4];  // Each k_i.
  uint32_t own[kMaxSlots];              // The word of p, times 2^32.
  uint32_t diagonal[kMaxSlots];         // The entry for n_j * c_j.

  uint32_t crt_factor[kMaxSlots];   // The word of 2^kCrtFactorBits * (1 / the other prime mod p).
  uint32_t over_own[kMaxSlots];     // 2^32 / p, for the check alone.
  uint32_t digits[kMaxPrimeLimbs];  // Of the CRT exponent less one, lowest first.
};

// What the two blocks of a task find, by half and slot. Each number x stands as its digits x / M_j.
struct Findings {
  uint32_t input[2 * kMaxPrimeLimbs];  // As limbs.
  uint32_t root[2][kMaxSlots];         // Congruent to m^d.
  uint32_t power[2][kMaxSlots];        // Congruent to root^e.
  uint32_t share[2][kMaxSlots];        // The two add up to the output times 2^64, modulo n.
};

// Device memory in which they meet.
struct alignas(128) Meeting {
  uint32_t begun, has_input, done;  // Counters.
  Findings findings;
};

}  // namespace gpussl::rsa
