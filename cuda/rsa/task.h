// What the layers above hand to the RSA kernels: keys, tasks and launch plans.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/base/signing_task.h"

namespace gpussl::rsa {

inline constexpr int kMinModulusBits = 512;
inline constexpr int kMaxModulusBits = 4096;
inline constexpr int kMaxPrimeBits = kMaxModulusBits / 2;
inline constexpr int kMaxModulusBytes = kMaxModulusBits / 8;
inline constexpr int kMaxPrimeLimbs = kMaxPrimeBits / 32;

// Kernels come in four sizes. Size s takes primes of up to 512 * (s + 1) bits.
inline constexpr int kSizes = 4;
constexpr int PrimeLimbs(int size) { return 16 * (size + 1); }
constexpr int ModulusBytes(int size) { return 8 * PrimeLimbs(size); }

// A two-prime private key. Limbs are least significant first, and index 0 is p, 1 is q.
// Public: the modulus, the public exponent and the primes' lengths. The rest is secret.
struct PrivateKey {
  uint32_t public_exponent;
  uint32_t prime_bits[2];
  uint32_t modulus[2 * kMaxPrimeLimbs];
  uint32_t prime[2][kMaxPrimeLimbs];
  uint32_t exponent[2][kMaxPrimeLimbs];
  uint32_t q_inverse[kMaxPrimeLimbs];
};

// SizeFor returns the smallest kernel size for primes of these lengths, each 1 to kMaxPrimeBits.
constexpr int SizeFor(uint32_t p_bits, uint32_t q_bits) {
  return static_cast<int>(std::max(p_bits, q_bits) - 1) / 512;
}

// How a launch spends its threads.
enum class Plan : uint8_t {
  kLatency,     // A block to each half of an operation, with a matrix that belongs to its prime.
  kThroughput,  // A block to two operations: each half takes fixed windows in one number.
  kWide,        // A block to one half of many operations of one key.
};
inline constexpr int kPlans = 3;
inline constexpr Plan kAllPlans[kPlans] = {Plan::kLatency, Plan::kThroughput, Plan::kWide};

struct KeyImage;

// One private operation, in host memory that the device reads and writes directly. `input` and
// `output` are big-endian, and fill the first ModulusBytes(size) bytes. The latency and throughput
// plans read `input` once, and no plan reads `output` or writes one that has not passed the check.
// So someone who changes either of them meanwhile learns nothing of the key.
struct alignas(64) Task {
  uint32_t verdict;       // A TaskVerdict, which the device stores last.
  uint32_t key;           // The index under which the device holds the key.
  const KeyImage* image;  // The device sets this itself.
  alignas(64) uint32_t input[2 * kMaxPrimeLimbs];
  uint32_t output[2 * kMaxPrimeLimbs];
  uint32_t blinding[kMaxPrimeLimbs];  // PrimeLimbs(size) fresh, secret, random words.
};

// Tests name a stage at which the kernel damages the first task of each block. No setting and no
// request can ask for one.
enum class Fault : uint8_t {
  kNone,
  kInput,
  kReduction,
  kBlinding,
  kPower,
  kRecombination,
  kFinalReduction,
  kOutput,
  kTrap,  // Not a wrong value: the launch ends with a device error.
};

// A launch runs the first `count` tasks of a stream, whose keys are all of one size.
struct Launch {
  int size = 0;
  Plan plan = Plan::kLatency;
  int count = 0;
  int exponent_limbs = 0;  // The most that any of the keys has, or 0 for a whole prime's.
  Fault fault = Fault::kNone;
  int wide_rows = 0;  // The most tasks in a block of the wide plan, or 0 for all that fit.
};

}  // namespace gpussl::rsa
