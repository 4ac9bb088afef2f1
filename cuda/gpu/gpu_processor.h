// A GPU, through CUDA's runtime.
#pragma once

#include <memory>

#include "cuda/device/processor.h"

namespace gpussl {

// OpenGpuProcessor takes a CUDA index or kFirstUsableGpu, and throws DeviceError.
[[nodiscard]] std::unique_ptr<Processor> OpenGpuProcessor(int number, int streams);

}  // namespace gpussl
