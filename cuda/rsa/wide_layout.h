// The shape of the wide plan's exponentiation, and the device memory through which it gets its
// work.
//
// A warp takes eight operations, whose sixteen halves are the rows of its matrix products. Lane
// 4 * j + t holds, for both halves of operation j, every fourth residue from t on. A product lands
// in the layout that the next one takes, so no thread waits at a barrier.
#pragma once

#include "cuda/rsa/layout.h"

namespace gpussl::rsa {

struct WideTuning {
  int warps;            // In a block: a multiple of four.
  int resident_blocks;  // On one multiprocessor; caps registers.
  int window_bits;      // The whole table is read for each window, so the L2 cache limits this.
  int chunk;            // How many of a thread's residues one product yields.
};

inline constexpr WideTuning kWideTunings[kSizes] = {
    {4, 4, 2, 6}, {4, 3, 2, 5}, {4, 2, 2, 7}, {8, 1, 2, 6}};

inline constexpr int kJobsPerWarp = 8;

// One residue of both halves of an operation.
struct alignas(16) ResiduePair {
  Residue half[2];
};

template <typename S>
struct WideShape {
  static constexpr int kThreads = kWideTunings[S::kIndex].warps * simt::kWarp;
  static constexpr int kWindowBits = kWideTunings[S::kIndex].window_bits;
  static constexpr int kEntries = 1 << kWindowBits;
  static constexpr int kChunk = kWideTunings[S::kIndex].chunk;
  static constexpr int kShare = S::kResidues / 4;  // Of one thread.
  static constexpr int kSteps = kShare / 2;
  static constexpr int kTiles = 2 * kShare;
  static_assert(kShare % kChunk == 0);

  // A block's shared memory. Nothing in it is secret.
  struct Constants {
    simt::RightTile matrices[2][kSteps * kTiles];  // The extensions to base B and to base A.
    Channel channels[S::kResidues];
  };

  // One warp's numbers: the powers of the base, and then the factor that unblinds the result. The
  // result replaces the first.
  struct Numbers {
    ResiduePair slots[kEntries + 1][kShare][simt::kWarp];
  };

  GPUSSL_DEVICE static ResiduePair& At(const Arguments& arguments, int job, int slot, int residue) {
    Numbers& numbers = static_cast<Numbers*>(arguments.workspace)[job / kJobsPerWarp];
    return numbers.slots[slot][residue / 4][job % kJobsPerWarp * 4 + residue % 4];
  }
};

}  // namespace gpussl::rsa
