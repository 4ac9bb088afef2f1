#include "cuda/device.h"

#include "cuda/emulator/emulator_device.h"
#include "cuda/gpu/gpu_device.h"

namespace gpussl {

std::unique_ptr<Device> OpenDevice(int number) {
  return number == kEmulator ? OpenEmulator() : OpenGpu(number);
}

}  // namespace gpussl
