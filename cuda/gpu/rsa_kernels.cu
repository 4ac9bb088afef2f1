#include "cuda/gpu/rsa_kernels.h"
#include "cuda/rsa/operation.h"

namespace gpussl {
namespace {

using rsa::Plan;

template <int kSize, Plan kPlan>
constexpr int kResidentBlocks = kPlan == Plan::kLatency ? 1 : rsa::kTunings[kSize].resident_blocks;

template <int kSize, Plan kPlan>
__global__ void __launch_bounds__(rsa::Shape<kSize>::kThreads, kResidentBlocks<kSize, kPlan>)
    PrivateOperation(const rsa::Arguments arguments) {
  using S = rsa::Shape<kSize>;
  __shared__ rsa::BlockMemory<S, kPlan> memory;
  simt::GpuGroup group;
  rsa::Operation<S, kPlan, simt::GpuGroup>(group, arguments, memory).Run();
}

template <Plan kPlan>
const void* KernelOfSize(int size) {
  using Kernel = void (*)(rsa::Arguments);
  const Kernel kernels[rsa::kSizes] = {PrivateOperation<0, kPlan>, PrivateOperation<1, kPlan>,
                                       PrivateOperation<2, kPlan>, PrivateOperation<3, kPlan>};
  return reinterpret_cast<const void*>(kernels[size]);
}

}  // namespace

const void* RsaKernel(int size, Plan plan) {
  return plan == Plan::kLatency ? KernelOfSize<Plan::kLatency>(size)
                                : KernelOfSize<Plan::kThroughput>(size);
}

}  // namespace gpussl
