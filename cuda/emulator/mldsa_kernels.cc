#include "cuda/device/mldsa_kernels.h"

#include "cuda/emulator/entries.h"

template std::span<const gpussl::EmulatedEntry> gpussl::EmulatedEntries<gpussl::mldsa::Kernels>();
