// The ML-DSA kernels, for both the GPU and the emulator. Each plan is one kernel.
#pragma once

#include "cuda/device/kernel.h"
#include "cuda/mldsa/latency_plan.h"
#include "cuda/mldsa/throughput_plan.h"

namespace gpussl::mldsa {

using Kernels = KernelList<SigningArguments, LatencyKernel<Set<0>>, ThroughputKernel<Set<0>>,
                           LatencyKernel<Set<1>>, ThroughputKernel<Set<1>>, LatencyKernel<Set<2>>,
                           ThroughputKernel<Set<2>>>;

}  // namespace gpussl::mldsa
