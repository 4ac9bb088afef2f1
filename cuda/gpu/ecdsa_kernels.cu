#include "cuda/device/ecdsa_kernels.h"
#include "cuda/gpu/entries.h"

template std::span<const void* const> gpussl::GpuEntries<gpussl::ec::Kernels>();
