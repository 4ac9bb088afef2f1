// Launching the RSA kernels.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/device/plans.h"
#include "cuda/rsa/layout.h"

namespace gpussl::rsa {

void Enqueue(const Launch& launch, Arguments arguments, cudaStream_t stream);

// ReserveSharedMemory prepares the current GPU for a plan that it offers.
void ReserveSharedMemory(const Limits& limits, int size, Plan plan);

}  // namespace gpussl::rsa
