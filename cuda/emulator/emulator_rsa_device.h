// A device that runs the GPU's kernel source on CPU threads, for tests.
#pragma once

#include <memory>

#include "cuda/device/device.h"

namespace gpussl {

std::unique_ptr<RsaDevice> OpenRsaEmulator(RsaUse use);

}  // namespace gpussl
