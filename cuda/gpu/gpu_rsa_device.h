// RSA on a CUDA device.
#pragma once

#include <memory>

#include "cuda/device/device.h"

namespace gpussl {

// OpenRsaGpu takes a CUDA index or kFirstUsableGpu.
std::unique_ptr<RsaDevice> OpenRsaGpu(int number, DeviceUse use);

}  // namespace gpussl
