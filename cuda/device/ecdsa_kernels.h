// The ECDSA kernels, for both the GPU and the emulator. Each plan is one kernel.
#pragma once

#include "cuda/device/kernel.h"
#include "cuda/ec/latency.h"
#include "cuda/ec/throughput.h"

namespace gpussl::ec {

using Kernels = KernelList<SigningArguments, LatencyKernel<P256>, ThroughputKernel<P256>,
                           LatencyKernel<P384>, ThroughputKernel<P384>>;

}  // namespace gpussl::ec
