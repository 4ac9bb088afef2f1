// RSA's wide plan, compiled for the emulator.
#include "cuda/device/rsa_wide_kernels.h"

#include "cuda/emulator/entries.h"

namespace gpussl {

template std::span<const EmulatedEntry> EmulatedEntries<rsa::WideKernels>();

}  // namespace gpussl
