// What the layers above hand to the ECDSA kernels, beside SigningArguments.
//
// A task's input is a digest of any length. Its output is r and then s, each big-endian and as long
// as n, or zeros if they failed the check. The kernels take variant 0 alone, and no workspace.
#pragma once

#include <cstdint>

namespace gpussl::ec {

// Tests name a stage at which the kernel damages the first task of each block. No setting and no
// request can ask for one.
enum class Fault : uint32_t {
  kNone,
  kNonce,
  kScalar,  // The sum is then a point of the curve, but the wrong one.
  kDigest,
  kTerm,
  kDivisionByZ,
  kDivisionByNonce,
  kR,
  kS,
  kTrap,  // Not a wrong value: the launch ends with a device error.
};

// A key on the device. All of it is secret. Signing takes one form of the scalar d and the check
// takes the other, so damage to either is seen.
struct alignas(16) KeyImage {
  static constexpr int kMostWords = 12;

  uint64_t hashed[8];  // SHA-512's state after a block of d, big-endian, and then zeros.
  uint32_t d_times_r[kMostWords];
  uint32_t d[kMostWords];
};

}  // namespace gpussl::ec
