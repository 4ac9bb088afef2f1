// RSA's wide plan, compiled for GPUs.
#include "cuda/device/rsa_wide_kernels.h"
#include "cuda/gpu/entries.h"

namespace gpussl {

template std::span<const void* const> GpuEntries<rsa::WideKernels>();

}  // namespace gpussl
