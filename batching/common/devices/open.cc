#include "batching/common/devices/open.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "batching/common/system/cores.h"
#include "batching/common/system/text.h"
#include "cuda/emulator/emulated_processor.h"
#include "cuda/emulator/emulator_bulk_device.h"
#include "cuda/gpu/gpu_bulk_device.h"
#include "cuda/gpu/gpu_processor.h"
#include "cuda/gpu/runtime.h"

namespace gpussl {

std::unique_ptr<RsaDevice> OpenRsaDevice(int number, DeviceUse use) {
  return OpenRsaOn(ProcessorsOf(number), use);
}

ProcessorOpener ProcessorsOf(int number) {
  return [number](int streams) {
    return number == kEmulator ? OpenEmulatedProcessor(streams) : OpenGpuProcessor(number, streams);
  };
}

std::unique_ptr<BulkDevice> OpenBulkDevice(int number, const bulk::Capacity& capacity) {
  return number == kEmulator ? OpenBulkEmulator(capacity) : OpenBulkGpu(number, capacity);
}

std::string PciAddressOf(int number) try {
  char address[32] = {};
  if (number != kEmulator) cudaDeviceGetPCIBusId(address, sizeof(address), ChooseGpu(number));
  return address;
} catch (const DeviceError&) {
  return "";
}

bool HidesEveryGpu(const char* visible) {
  if (visible == nullptr) return false;
  const std::string_view list = visible + std::strspn(visible, " ");
  const bool is_index = !list.empty() && list[0] >= '0' && list[0] <= '9';
  return !is_index && !list.starts_with("GPU-") && !list.starts_with("MIG-");
}

bool CanSeeDriver() {
  return !HidesEveryGpu(std::getenv("CUDA_VISIBLE_DEVICES")) &&
         access("/dev/nvidia-uvm", F_OK) == 0;
}

Device OpenDevice(int number) try {
  return {OpenBulkDevice(number, bulk::kSchedulerCapacity),
          OpenRsaDevice(number, DeviceUse::kCalls), ProcessorsOf(number)};
} catch (const DeviceError& error) {
  if (number == kEmulator) throw;
  int count = 0;
  const cudaError_t start = cudaGetDeviceCount(&count);  // The runtime repeats its first answer.
  if (start == cudaSuccess || start == cudaErrorInsufficientDriver || !CanSeeDriver()) throw;
  throw CudaDidNotStart(error.what());
}

cpu_set_t MoveNear(int device_number, const std::string& list) {
  std::string known = list;
  if (const std::string address = list.empty() ? PciAddressOf(device_number) : "";
      !address.empty()) {
    std::getline(std::ifstream("/sys/bus/pci/devices/" + Fold(address) + "/local_cpulist"), known);
  }
  cpu_set_t near;
  try {
    near = ParseCores(known);
  } catch (const std::invalid_argument&) {
    std::memset(&near, 0xff, sizeof(near));
  }
  MoveTo(near);
  return near;
}

}  // namespace gpussl
