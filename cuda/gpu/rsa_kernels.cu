// RSA's latency and throughput plans, compiled for GPUs.
#include "cuda/device/rsa_kernels.h"
#include "cuda/gpu/entries.h"

namespace gpussl {

template std::span<const void* const> GpuEntries<rsa::RsaKernels>();

}  // namespace gpussl
