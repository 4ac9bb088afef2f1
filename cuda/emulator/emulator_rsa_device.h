// A device that runs the GPU's kernel source on CPU threads, for tests.
#pragma once

#include <memory>

#include "cuda/device/device.h"
#include "cuda/device/plans.h"

namespace gpussl {

inline constexpr Limits kHopperLimits = {132, 2048, 64 << 10, 228 << 10, 1 << 10};

// The emulator offers the plans that a GPU with these limits would. Its width is its own.
std::unique_ptr<RsaDevice> OpenRsaEmulator(DeviceUse use, const Limits& limits = kHopperLimits);

}  // namespace gpussl
