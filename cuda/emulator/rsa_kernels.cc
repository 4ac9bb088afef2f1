// RSA's latency and throughput plans, compiled for the emulator.
#include "cuda/device/rsa_kernels.h"

#include "cuda/emulator/entries.h"

namespace gpussl {

template std::span<const EmulatedEntry> EmulatedEntries<rsa::RsaKernels>();

}  // namespace gpussl
