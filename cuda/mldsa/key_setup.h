// Turns an ML-DSA private key into the image that the kernels read. It runs on the host, and
// allocates nothing.
#pragma once

#include <cstdint>
#include <span>

#include "cuda/mldsa/layout.h"

namespace gpussl::mldsa {

// PrepareKey takes the standard's encoding (algorithm 24), and fills in a KeyImage<S> at `image`,
// which need not be aligned. It returns false unless s1 and s2 are in range, and t0 and tr are
// those that follow from them. The kernels' bounds rest on that.
//
// Secret: K, s1, s2 and t0. Public: rho and the result.
template <typename S>
[[nodiscard]] bool PrepareKey(std::span<const uint8_t> key, std::span<uint8_t> image);

// PrepareSample makes the image of a sound key that is no secret.
template <typename S>
void PrepareSample(std::span<uint8_t> image);

}  // namespace gpussl::mldsa
