#include "cuda/device/mldsa_kernels.h"
#include "cuda/gpu/entries.h"

template std::span<const void* const> gpussl::GpuEntries<gpussl::mldsa::Kernels>();
