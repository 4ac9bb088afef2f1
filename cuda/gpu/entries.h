// Compiles a KernelList for GPUs. Only .cu files include this.
#pragma once

#include "cuda/device/kernel.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl {

struct alignas(128) SharedLine {
  uint8_t bytes[128];
};

template <typename K, typename Arguments>
__global__ void __launch_bounds__(K::kThreads, K::kResidentBlocks) Run(const Arguments arguments) {
  static_assert(alignof(typename K::Memory) <= alignof(SharedLine));
  extern __shared__ SharedLine shared_lines[];
  simt::GpuGroup group;
  K::Run(group, arguments, *reinterpret_cast<typename K::Memory*>(shared_lines));
}

template <typename Arguments, typename... Kernels>
std::span<const void* const> GpuEntriesOf(KernelList<Arguments, Kernels...> /*list*/) {
  static const void* const kEntries[] = {reinterpret_cast<const void*>(Run<Kernels, Arguments>)...};
  return kEntries;
}

template <typename List>
std::span<const void* const> GpuEntries() {
  return GpuEntriesOf(List());
}

}  // namespace gpussl
