// CUDA's errors, and the choice of a GPU.
#pragma once

#include <cuda_runtime_api.h>

namespace gpussl {

// Check throws DeviceError unless `status` is success. `doing` follows "CUDA failed".
void Check(cudaError_t status, const char* doing);

// ChooseGpu takes a CUDA index or kFirstUsableGpu. It returns an index or throws DeviceError.
int ChooseGpu(int number);

}  // namespace gpussl
