// The CUDA device.
#pragma once

#include <memory>

#include "cuda/device.h"

namespace gpussl {

// OpenGpu takes a CUDA index or kFirstUsableGpu.
std::unique_ptr<Device> OpenGpu(int number);

}  // namespace gpussl
