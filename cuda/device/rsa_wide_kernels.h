// The kernels of RSA's wide plan, for both the GPU and the emulator.
#pragma once

#include "cuda/device/kernel.h"
#include "cuda/rsa/wide_operation.h"

namespace gpussl::rsa {

// For cards with less shared memory than Hopper's, this one has the whole table in device memory.
using CompactWideKernel = WideKernel<WideShape<1, 0>>;

using WideKernels =
    KernelList<WideArguments, WideKernel<WideShape<0>>, WideKernel<WideShape<1>>,
               WideKernel<WideShape<2>>, WideKernel<WideShape<3>>, CompactWideKernel>;

}  // namespace gpussl::rsa
