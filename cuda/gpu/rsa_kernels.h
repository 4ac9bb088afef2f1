// Launching the RSA kernels.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/rsa/layout.h"

namespace gpussl::rsa {

void Enqueue(const Launch& launch, Arguments arguments, cudaStream_t stream);

// AllowWidePlan returns false if the current GPU has too little shared memory for this size.
[[nodiscard]] bool AllowWidePlan(int size);

}  // namespace gpussl::rsa
