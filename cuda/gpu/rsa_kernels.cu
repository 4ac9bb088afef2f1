#include <algorithm>

#include "cuda/device/rsa_sequence.h"
#include "cuda/gpu/rsa_kernels.h"
#include "cuda/gpu/runtime.h"

namespace gpussl::rsa {
namespace {

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResidentBlocks)
    Run(const Arguments arguments) {
  extern __shared__ simt::RightTile memory[];  // Of the type with the strictest alignment.
  simt::GpuGroup group;
  Kernel::Run(group, arguments, *reinterpret_cast<typename Kernel::Memory*>(memory));
}

template <typename Kernel>
const void* AddressOf() {
  return reinterpret_cast<const void*>(Run<Kernel>);
}

}  // namespace

void Enqueue(const Launch& launch, Arguments arguments, cudaStream_t stream) {
  ForEachKernel(launch.size, launch.plan, [&](auto kernel) {
    using Kernel = decltype(kernel);
    void* parameters[] = {&arguments};
    Check(cudaLaunchKernel(AddressOf<Kernel>(), dim3(Kernel::Blocks(arguments)),
                           dim3(Kernel::kThreads), parameters, sizeof(typename Kernel::Memory),
                           stream),
          "to launch a kernel");
  });
}

void ReserveSharedMemory(const Limits& limits, int size, Plan plan) {
  const int percent =
      std::min(100 * SharedBytesInUse(limits, size, plan) / limits.shared_bytes + 1, 100);
  ForEachKernel(size, plan, [&](auto kernel) {
    using Kernel = decltype(kernel);
    const auto set = [](cudaFuncAttribute attribute, int value) {
      Check(cudaFuncSetAttribute(AddressOf<Kernel>(), attribute, value), "to load a kernel");
    };
    // A multiprocessor must drain before it divides its memory anew, so all three divide it alike.
    if (plan == Plan::kWide) set(cudaFuncAttributePreferredSharedMemoryCarveout, percent);
    set(cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(typename Kernel::Memory));
  });
}

}  // namespace gpussl::rsa
