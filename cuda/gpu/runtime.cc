#include "cuda/gpu/runtime.h"

#include <string>

#include "cuda/device/device.h"

namespace gpussl {
namespace {

constexpr int kMinMajor = 8;  // The first generation with mma.m16n8k32.

std::string Version(int cuda_version) {
  return std::to_string(cuda_version / 1000) + "." + std::to_string(cuda_version % 1000 / 10);
}

int CountGpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw DeviceError("no NVIDIA driver was found (libcuda.so.1); install one to use a GPU");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError("the NVIDIA driver supports CUDA " + Version(driver) + " and gpussl needs " +
                      Version(CUDART_VERSION) + "; upgrade the driver or build with an older nvcc");
  }
  if (status == cudaErrorNoDevice) {
    throw DeviceError("the NVIDIA driver shows no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  Check(status, "to list GPUs");
  return count;
}

int Attribute(cudaDeviceAttr attribute, int index) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, index), "to describe the GPU");
  return value;
}

}  // namespace

void Check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) {
    throw DeviceError(std::string("CUDA failed ") + doing + ": " + cudaGetErrorString(status));
  }
}

int ChooseGpu(int number) {
  const int count = CountGpus();
  if (number >= count) {
    throw DeviceError("there is no GPU " + std::to_string(number) + ": the driver shows " +
                      std::to_string(count) + ", numbered from 0; correct the device setting");
  }
  const bool any = number == kFirstUsableGpu;
  for (int index = any ? 0 : number; index < (any ? count : number + 1); ++index) {
    if (Attribute(cudaDevAttrComputeCapabilityMajor, index) >= kMinMajor) return index;
  }
  throw DeviceError("the GPU is too old: gpussl needs compute capability 8.0 or later");
}

}  // namespace gpussl
