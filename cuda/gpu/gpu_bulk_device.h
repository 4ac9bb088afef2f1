// AES and HMAC on a CUDA device.
#pragma once

#include <memory>

#include "cuda/device/bulk_device.h"

namespace gpussl {

// OpenBulkGpu takes a CUDA index or kFirstUsableGpu.
std::unique_ptr<BulkDevice> OpenBulkGpu(int number, const bulk::Capacity& capacity);

}  // namespace gpussl
