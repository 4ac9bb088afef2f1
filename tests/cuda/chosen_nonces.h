// The ECDSA kernels with the digest as the nonce, for the emulator. No hash would give the nonces
// at which the arithmetic has its edges.
#pragma once

#include "cuda/device/kernel.h"

namespace gpussl::test {

[[nodiscard]] EmulatedEntry WithDigestsAsNonces(int size, int plan);

}  // namespace gpussl::test
