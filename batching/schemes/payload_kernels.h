// Opens a device's signing kernels for payloads, one family at a time.
#pragma once

#include <functional>
#include <memory>

#include "batching/common/devices/open.h"
#include "batching/schemes/signing_kernel.h"

namespace gpussl {

[[nodiscard]] size_t CountKernelFamilies();

// Tests open faulty devices through these.
struct KernelOpeners {
  std::function<std::unique_ptr<RsaDevice>(int number, DeviceUse)> rsa = OpenRsaDevice;
  std::function<ProcessorOpener(int number)> processors = ProcessorsOf;
};

struct PayloadKernel {
  std::shared_ptr<void> device;
  std::unique_ptr<SigningKernel> kernel;
};

// OpenPayloadKernel throws DeviceError.
[[nodiscard]] PayloadKernel OpenPayloadKernel(int family, int device_number, const Tuning& tuning,
                                              const KernelOpeners& openers);

}  // namespace gpussl
