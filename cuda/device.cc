#include "cuda/device.h"

#include "cuda/emulator/emulator_rsa_device.h"
#include "cuda/gpu/gpu_rsa_device.h"

namespace gpussl {

std::unique_ptr<RsaDevice> OpenRsaDevice(int number, RsaUse use) {
  return number == kEmulator ? OpenRsaEmulator(use) : OpenRsaGpu(number, use);
}

Device OpenDevice(int number) {
  return {OpenBulkDevice(number, bulk::kSchedulerShape), OpenRsaDevice(number, RsaUse::kCalls)};
}

}  // namespace gpussl
