#include "cuda/device/ecdsa_kernels.h"

#include "cuda/emulator/entries.h"

template std::span<const gpussl::EmulatedEntry> gpussl::EmulatedEntries<gpussl::ec::Kernels>();
