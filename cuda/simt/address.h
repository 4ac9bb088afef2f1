// Addresses that a kernel loads from memory.
#pragma once

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// InDeviceMemory tells the compiler that an address is none of shared memory.
template <typename T>
GPUSSL_DEVICE T* InDeviceMemory(T* address) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

}  // namespace gpussl::simt
