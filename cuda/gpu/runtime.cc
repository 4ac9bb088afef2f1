#include "cuda/gpu/runtime.h"

#include <dlfcn.h>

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

// The runtime cannot give a thread back no context, so these come from the driver that it loaded.
struct ContextCalls {
  ContextCalls() {
    if (void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      get = reinterpret_cast<decltype(get)>(dlsym(driver, "cuCtxGetCurrent"));
      set = reinterpret_cast<decltype(set)>(dlsym(driver, "cuCtxSetCurrent"));
    }
  }
  int (*get)(void**) = nullptr;
  int (*set)(void*) = nullptr;
};

// The first call must come after ChooseGpu.
const ContextCalls& Driver() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

void Check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // A driver of the toolkit's major version starts, and fails only at what is newer than itself.
  if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion ||
      status == cudaErrorCallRequiresNewerDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    throw DeviceError("the NVIDIA driver supports CUDA " + Version(driver) + " and gpussl needs " +
                      Version(CUDART_VERSION) + "; upgrade the driver or build with an older nvcc");
  }
  throw DeviceError(std::string("CUDA failed ") + doing + ": " + cudaGetErrorString(status));
}

void* CurrentContext() {
  void* context = nullptr;
  return Driver().get != nullptr && Driver().get(&context) == 0 ? context : nullptr;
}

OnGpu::OnGpu(int index) : before_(CurrentContext()) {
  int current = 0;
  changed_ = before_ == nullptr || cudaGetDevice(&current) != cudaSuccess || current != index;
  if (changed_) cudaSetDevice(index);
}

OnGpu::~OnGpu() {
  if (changed_ && Driver().set != nullptr) Driver().set(before_);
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
