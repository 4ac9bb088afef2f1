// The shape of each kernel size, and the constants that the host lays out in device memory.
#pragma once

#include <cstdint>

#include "cuda/rsa/latency_layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/rsa/task.h"
#include "cuda/rsa/wide_layout.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

struct Parameters {
  int residues;         // Primes in each base: an odd multiple of 8.
  int resident_blocks;  // Throughput blocks that should fit one multiprocessor; caps registers.
  int parked;           // Fragments of each extension that stay in shared memory, to meet that cap.
};

// A block that is alone on its multiprocessor leaves it idle at each barrier.
inline constexpr Parameters kParameters[kSizes] = {{24, 5, 0}, {40, 3, 0}, {56, 2, 0}, {72, 2, 4}};

// A block works on four numbers at once. Thread 4 * i + n owns residue i of number n; number n
// belongs to half n % 2 (p or q) of the block's operation n / 2.
inline constexpr int kNumbers = 4;

template <int kSize>
struct Shape {
  static constexpr int kIndex = kSize;
  static constexpr int kResidues = kParameters[kSize].residues;
  static constexpr int kThreads = kNumbers * kResidues;
  static constexpr int kSteps = (kResidues + 15) / 16;  // An mma takes 16 residues, the last 8.
  static constexpr int kParked = kParameters[kSize].parked;
  static constexpr int kPrimeLimbs = PrimeLimbs(kSize);
  static constexpr int kModulusLimbs = 2 * kPrimeLimbs;
  static constexpr int kResultLimbs = kModulusLimbs + 1;  // Leaves room above n.
  static constexpr int kLaneLimbs = kModulusLimbs / simt::kWarp + 1;

  // Each base exceeds 2^(32 kPrimeLimbs + 39), as multiplier.h needs.
  static_assert(kResidues * kBaseBits - 1 >= 32 * kPrimeLimbs + 39);
  static_assert(kResidues % 16 == 8 && kThreads >= 2 * kResultLimbs);
};

using Largest = Shape<kSizes - 1>;
inline constexpr int kMaxWideLimbs = Largest::kLaneLimbs * simt::kWarp;

// Constants of one residue. No key enters them.
struct ResidueConstants {
  Prime a, b;
  uint32_t product_scale;  // Base B: divides a product by A.
  uint32_t minus_b;        // Base A: removes one excess multiple of B.
  Residue unit;            // The integer 1.
  Residue prime_scale;     // Turns kPrimeLimbs absorbed limbs into a Residue.
  Residue modulus_scale;   // The same for kModulusLimbs.
};

// Constants of one kernel size.
struct Tables {
  // The base extensions, by tile, step and thread. An entry's four bytes are split over the two
  // tiles so that a thread ends with all the sums of its own residue.
  using Extension = simt::LeftFragment[2][Largest::kSteps][Largest::kThreads];
  Extension to_b, to_a;
  ResidueConstants by_residue[Largest::kResidues];
  // Limbs of A * B / prime for each prime of A and then of B, and last of -A * B.
  uint32_t weights[2 * Largest::kResidues + 1][kMaxWideLimbs];

  LatencyTables latency;
};

// Constants of one residue of one half of a key. "Own" is that half's prime. All are secret.
struct KeyConstants {
  Residue montgomery;  // a: yields the Montgomery quotient; b: own / A.
  Residue a_squared;   // A^2 modulo own.
  Residue crt_factor;  // The other prime's inverse modulo own.
  Residue crt_weight;  // Multiplies by the other prime and scales for Tables::weights.
  Residue check;       // a: 1 / own; b: own.
};

// A key as the kernels read it.
struct KeyImage {
  uint32_t public_exponent;
  uint32_t exponent_limbs;  // Public: follows from the longer prime's length.
  uint32_t modulus[kMaxWideLimbs];
  uint32_t exponent[2][kMaxPrimeLimbs];  // Each CRT exponent less one, as blinding needs.
  KeyConstants by_residue[Largest::kResidues][2];
  LatencyHalf latency[2];
  WideKey wide;  // Last, since a device without that plan leaves it out.
};

// The arguments of the latency and throughput plans.
struct Arguments {
  const Tables* tables;
  Task* tasks;
  int count;
  Fault fault;
  void* workspace;  // The stream's own. It is zeros between launches.
};

}  // namespace gpussl::rsa
