// Runs the RSA kernels' source on the CPU.
#pragma once

#include "cuda/emulator/fibers.h"
#include "cuda/rsa/layout.h"

namespace gpussl {

// EmulateRsaLaunch runs a launch's blocks in turn, and returns false if one of them trapped.
// `fibers` has room for the largest block.
[[nodiscard]] bool EmulateRsaLaunch(Fibers& fibers, const rsa::Launch& launch,
                                    const rsa::Arguments& arguments);

}  // namespace gpussl
