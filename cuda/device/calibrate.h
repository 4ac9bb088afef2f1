// Times RSA's kernels when a device is opened.
#pragma once

#include <optional>

#include "cuda/device/rsa_device.h"

namespace gpussl {

// Both fill the times of `info`, which is the device's own, for the plans that have a kernel. The
// kernels take the same time for any values, so they run with a blank key, under index 0. The
// device must be idle.
using RsaKernelTable = std::optional<Kernel>[rsa::kSizes][rsa::kPlans];
void MeasureTimes(RsaDevice& device, const RsaKernelTable& kernels, DeviceInfo& info);
// Timing each of the emulator's kernels would take seconds, so this scales one short run.
void EstimateTimes(RsaDevice& emulator, const RsaKernelTable& kernels, DeviceInfo& info);

}  // namespace gpussl
