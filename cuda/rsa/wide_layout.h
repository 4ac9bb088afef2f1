// The shape of the wide plan, its constants and its memory. wide_step.h has the algebra and the
// names.
//
// A block takes one prime of one key, and each of its warps sixteen tasks, which are the rows of
// its matrix products. Lane 4 j + t holds, for a pair of tasks, every fourth residue from t on. A
// product lands in the layout that the next one takes, so no step waits at a barrier.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/rsa/residue.h"
#include "cuda/rsa/task.h"
#include "cuda/simt/intrinsics.h"
#include "cuda/simt/wide_product.h"

namespace gpussl::rsa {

struct WideParameters {
  int residues;     // Primes in base B. Base A has one fewer.
  int a_per_word;   // The primes of base A are close to 2^32 over this.
  int b_per_word;   // The same for base B.
  int groups;       // Of four warps, in a block. A block fills a multiprocessor.
  int chunk;        // How many of a thread's residues one product yields.
  int near;         // Entries of the table that are in shared memory, where that has room.
  int unrolled;     // Steps of a period.
  bool take_turns;  // See simt::Turns.
};

inline constexpr WideParameters kWideParameters[kSizes] = {{20, 4, 8, 3, 5, 2, 4, false},
                                                           {36, 4, 8, 3, 9, 3, 4, false},
                                                           {56, 8, 12, 2, 7, 2, 1, false},
                                                           {72, 6, 9, 2, 6, 0, 1, true}};
inline constexpr int kMaxWideResidues = kWideParameters[kSizes - 1].residues;

inline constexpr int kMostWideGroups = 3;
inline constexpr int kTasksPerGroup = 64;
constexpr int WideTasksPerBlock(int size) { return kTasksPerGroup * kWideParameters[size].groups; }
constexpr int WideRowsOf(const Launch& launch) {
  return launch.wide_rows != 0 ? launch.wide_rows : WideTasksPerBlock(launch.size);
}

// Windows slide, and have 3 bits, so the table is x, x^3, x^5 and x^7. Multiplications are at least
// four steps apart, so a period of four steps has at most one.
inline constexpr int kWideWindowBits = 3;
inline constexpr int kWideEntries = 4;
inline constexpr int kWidePeriod = kWideWindowBits + 1;

// WidePeriods is enough for the exponent of that many limbs with the most windows.
constexpr int WidePeriods(int limbs) {
  const int steps = 32 * limbs - 1 + (32 * limbs + kWideWindowBits - 1) / kWideWindowBits;
  return (steps + kWidePeriod - 1) / kWidePeriod;
}

// A word is below 2^31, so its bytes sum to at most this.
inline constexpr uint32_t kBytesOfWord = 3 * 255 + 127;

// A half's result is below 2^kWideSpreadBits times its prime. It has a factor of 2^kWideFactorBits,
// which WideTables::weights bring to 2^32.
inline constexpr int kWideSpreadBits = 17;
inline constexpr int kWideFactorBits = 20;

// Constants of one residue. No key enters them. Each factor is for a Montgomery product.
struct WideResidue {
  Prime a, b;             // The first `a` is 1, in the place that yields the excess.
  Residue unit;           // The words of 1.
  Residue prime_scale;    // Turns PrimeLimbs absorbed limbs into words.
  Residue modulus_scale;  // The same for twice as many.
  uint32_t to_terms[4];   // Turn WideHalf::own.a into d, for each byte of a word.
  uint32_t radix;         // c.
  uint32_t over_radix;    // 2^47 / c, rounded up.
  uint32_t to_digit;      // Turns the word of x into x / (B / b).
  uint32_t fraction;      // 2^56 / b, rounded down.
};

// Constants of one kernel size.
struct WideTables {
  static constexpr int kWeightLimbs = kMaxPrimeLimbs + 4;

  simt::RightTile to_a[kMaxWideResidues / 8 * kMaxWideResidues / 2];
  WideResidue by_residue[kMaxWideResidues];
  uint32_t to_b[kMaxWideResidues][kMaxWideResidues];  // 2^96 / a_i modulo b_j.
  // Limbs of each B / b_j and last of -B, all times 2^(32 - kWideFactorBits).
  alignas(16) uint32_t weights[kMaxWideResidues + 1][kWeightLimbs];
};

// A matrix's slot is four targets, one for each lane of four, and takes two tiles. TileWord returns
// the word that has byte `byte` of the four entries for the bytes of one source word.
GPUSSL_PORTABLE uint32_t& TileWord(simt::RightTile* matrix, int slots, int source, int target,
                                   int byte) {
  simt::RightTile& tile = matrix[(source / 8 * slots + target / 4) * 2 + byte / 2];
  return tile.word[source / 4 % 2][target % 4 * 2 + byte % 2][source % 4];
}

// One half of a key, whose prime is p. All of it is secret.
struct WideHalf {
  Residue own[kMaxWideResidues];         // a: 2^32 / p; b: the word of p.
  Residue a_squared[kMaxWideResidues];   // The words of A^2 modulo p.
  Residue crt_factor[kMaxWideResidues];  // Of 2^kWideFactorBits times the other prime's inverse.
  uint32_t one[kMaxWideResidues];        // The words of base B of A modulo p.
  uint32_t over_own;                     // 2^64 / own[0].b.
  uint32_t other_prime[kMaxPrimeLimbs];
  // The CRT exponent less one, from the last period to the first. Bit s says that step s
  // multiplies, and bit 8 + e names the entry.
  uint16_t schedule[WidePeriods(kMaxPrimeLimbs)];
};

struct WideKey {
  uint32_t modulus_inverse;  // Modulo 2^32.
  WideHalf halves[2];
};

// One residue of a thread's two tasks.
struct alignas(16) WideSlot {
  uint32_t a[2], b[2];
};

template <int kSize, int kNearEntries = kWideParameters[kSize].near>
struct WideShape {
  static constexpr int kResidues = kWideParameters[kSize].residues;
  static constexpr int kTasks = WideTasksPerBlock(kSize);
  static constexpr int kThreads = 2 * kTasks;
  static constexpr int kChunk = kWideParameters[kSize].chunk;
  static constexpr int kUnrolled = kWideParameters[kSize].unrolled;
  static constexpr bool kTakeTurns = kWideParameters[kSize].take_turns;
  static constexpr int kShare = kResidues / 4;     // Of one thread.
  static constexpr int kDepth = (kShare + 1) / 2;  // A product takes eight residues at a time.
  static constexpr int kNear = kNearEntries;       // The table's last entries.
  static constexpr int kFar = kWideEntries - kNear;
  static constexpr int kEntrySlots = kShare * kThreads;  // By residue, and then by thread.
  static constexpr int kPrimeLimbs = PrimeLimbs(kSize);
  static constexpr int kModulusLimbs = 2 * kPrimeLimbs;
  static constexpr int kPeriods = WidePeriods(kPrimeLimbs);

  static_assert(kResidues % 4 == 0 && kResidues <= kMaxWideResidues && kFar > 0);
  static_assert(kWideParameters[kSize].groups <= kMostWideGroups);
  static_assert(2 * kBytesOfWord * kResidues <= 1 << kWideSpreadBits);
};

// A block's shared memory. The matrix into base B, the schedule and the entries are secret.
template <typename W>
struct WideMemory {
  struct alignas(8) AlignedPrime : Prime {};
  struct Base {
    simt::RightTile matrix[W::kDepth * 2 * W::kShare];  // Into this base.
    AlignedPrime primes[4][2 * W::kDepth];              // By lane of four, and then by slot.
  };

  Base a, b;
  uint16_t schedule[W::kPeriods];
  alignas(128) WideSlot near[W::kNear != 0 ? W::kNear * W::kEntrySlots : 1];
};

// The device memory that a block holds while it runs. Rooms are zeros between blocks.
template <typename W>
struct WideRoom {
  WideSlot far[W::kFar * W::kEntrySlots];
  WideSlot factor[W::kEntrySlots];  // It unblinds the power.
  alignas(8) uint32_t limbs[W::kModulusLimbs][W::kTasks];
};
inline constexpr size_t kWideRoomBytes = (sizeof(WideRoom<WideShape<kSizes - 1>>) / 256 + 1) * 256;

// Device memory in which the halves of one task meet. The counters serve a segment's first task.
struct WideMeeting {
  uint32_t rooms[2];
  uint32_t done;
  uint32_t words[2][kMaxWideResidues];
};

// Neighbouring tasks of one key, at most WideTasksPerBlock. A block takes each of its primes.
struct alignas(16) Segment {
  const KeyImage* key;
  int first, count;
};

struct WideArguments {
  const WideTables* tables;
  Task* tasks;
  const Segment* segments;
  WideMeeting* meetings;  // By task. They are the stream's own, and zeros between launches.
  // All streams share the rooms. There is one for each block that can run at once.
  uint8_t* rooms;
  uint32_t* locks;
  uint32_t room_count;
  int periods;
  Fault fault;
  int once = 1;  // For simt::Turns.
};

}  // namespace gpussl::rsa
