// The RSA kernels of one device.
#pragma once

#include "batching/schemes/signing_kernel.h"

namespace gpussl {

// The device, which was opened for `use`, must outlive the result. It throws DeviceError.
[[nodiscard]] std::unique_ptr<SigningKernel> MakeRsaKernel(RsaDevice& device, DeviceUse use,
                                                           const Tuning& tuning);

}  // namespace gpussl
