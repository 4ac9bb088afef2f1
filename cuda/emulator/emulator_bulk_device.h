// The AES and HMAC kernels on the CPU.
#pragma once

#include <memory>

#include "cuda/device/bulk_device.h"

namespace gpussl {

std::unique_ptr<BulkDevice> OpenBulkEmulator(const bulk::Capacity& capacity);

}  // namespace gpussl
