#include "cuda/device/device.h"
#include "cuda/emulator/emulator_rsa_device.h"
#include "cuda/gpu/gpu_rsa_device.h"
#include "cuda/gpu/runtime.h"

namespace gpussl {

std::unique_ptr<RsaDevice> OpenRsaDevice(int number, RsaUse use) {
  return number == kEmulator ? OpenRsaEmulator(use) : OpenRsaGpu(number, use);
}

std::string PciAddressOf(int number) try {
  char address[32] = {};
  if (number != kEmulator) cudaDeviceGetPCIBusId(address, sizeof(address), ChooseGpu(number));
  return address;
} catch (const DeviceError&) {
  return "";
}

Device OpenDevice(int number) {
  return {OpenBulkDevice(number, bulk::kSchedulerShape), OpenRsaDevice(number, RsaUse::kCalls)};
}

}  // namespace gpussl
