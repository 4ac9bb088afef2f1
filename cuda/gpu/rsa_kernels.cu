#include "cuda/gpu/rsa_kernels.h"
#include "cuda/gpu/runtime.h"
#include "cuda/rsa/operation.h"
#include "cuda/rsa/wide_power.h"

namespace gpussl::rsa {
namespace {

using simt::GpuGroup;

template <typename S, Plan kPlan>
constexpr int kResidentBlocks = kPlan == Plan::kLatency ? 1 : kTunings[S::kIndex].resident_blocks;

template <typename S, Plan kPlan>
__global__ void __launch_bounds__(S::kThreads, kResidentBlocks<S, kPlan>)
    PrivateOperation(const Arguments arguments) {
  __shared__ BlockMemory<S, kPlan> memory;
  GpuGroup group;
  Operation<S, kPlan, GpuGroup>(group, arguments, memory).Run();
}

template <typename S, bool kBegins>
__global__ void __launch_bounds__(S::kThreads, kResidentBlocks<S, Plan::kWide>)
    AroundWidePower(const Arguments arguments) {
  __shared__ BlockMemory<S, Plan::kWide> memory;
  GpuGroup group;
  Operation<S, Plan::kWide, GpuGroup> operation(group, arguments, memory);
  kBegins ? operation.Begin(arguments) : operation.End(arguments);
}

template <typename S>
__global__ void __launch_bounds__(WideShape<S>::kThreads, kWideTunings[S::kIndex].resident_blocks)
    RaiseWidely(const Arguments arguments) {
  extern __shared__ simt::RightTile tiles[];
  GpuGroup group;
  WidePower<S, GpuGroup>(group, arguments,
                         *reinterpret_cast<typename WideShape<S>::Constants*>(tiles))
      .Run();
}

using Kernel = void (*)(Arguments);

struct Kernels {
  Kernel latency, throughput, begin, power, end;
  int threads, wide_threads, wide_bytes;
};

template <typename S>
constexpr Kernels kKernelsOf = {PrivateOperation<S, Plan::kLatency>,
                                PrivateOperation<S, Plan::kThroughput>,
                                AroundWidePower<S, true>,
                                RaiseWidely<S>,
                                AroundWidePower<S, false>,
                                S::kThreads,
                                WideShape<S>::kThreads,
                                sizeof(typename WideShape<S>::Constants)};

constexpr Kernels kKernels[kSizes] = {kKernelsOf<Shape<0>>, kKernelsOf<Shape<1>>,
                                      kKernelsOf<Shape<2>>, kKernelsOf<Shape<3>>};

}  // namespace

void Enqueue(const Launch& launch, Arguments arguments, cudaStream_t stream) {
  const Kernels& kernels = kKernels[launch.size];
  const auto run = [&](Kernel kernel, int blocks, int threads, int shared_bytes) {
    void* parameters[] = {&arguments};
    Check(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), parameters, shared_bytes, stream),
          "to launch a kernel");
  };
  if (launch.plan != Plan::kWide) {
    const Kernel whole = launch.plan == Plan::kLatency ? kernels.latency : kernels.throughput;
    return run(whole, Blocks(launch), kernels.threads, 0);
  }
  run(kernels.begin, Blocks(launch), kernels.threads, 0);
  run(kernels.power, WideBlocks(launch), kernels.wide_threads, kernels.wide_bytes);
  run(kernels.end, Blocks(launch), kernels.threads, 0);
}

bool AllowWidePlan(int size) {
  const Kernels& kernels = kKernels[size];
  int gpu = 0;
  int all = 1;
  cudaGetDevice(&gpu);
  cudaDeviceGetAttribute(&all, cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu);
  constexpr int kReserved = 1024;  // By CUDA, in each block.
  const int needed = (kernels.wide_bytes + kReserved) * kWideTunings[size].resident_blocks;
  // A multiprocessor must drain before it divides its memory anew, so all three divide it alike.
  for (const Kernel kernel : {kernels.begin, kernels.power, kernels.end}) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                         std::min(100 * needed / all + 1, 100));
  }
  cudaFuncSetAttribute(kernels.power, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       kernels.wide_bytes);
  return cudaGetLastError() == cudaSuccess;
}

}  // namespace gpussl::rsa
