// The kernels of RSA's latency and throughput plans, for both the GPU and the emulator.
#pragma once

#include "cuda/device/kernel.h"
#include "cuda/rsa/half_operation.h"
#include "cuda/rsa/operation.h"

namespace gpussl::rsa {

template <typename S>
struct LatencyKernel {
  using L = LatencyShape<S::kIndex>;
  using Memory = LatencyMemory<L>;
  static constexpr int kThreads = kLatencyThreads;
  static constexpr int kResidentBlocks = kLatencyParameters[S::kIndex].resident_blocks;

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, Memory& memory) {
    HalfOperation<L, Group>(group, arguments, memory).Run();
  }
};

template <typename S>
struct ThroughputKernel {
  using Memory = ThroughputMemory<S>;
  static constexpr int kThreads = S::kThreads;
  static constexpr int kResidentBlocks = kParameters[S::kIndex].resident_blocks;

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, Memory& memory) {
    const BlockTasks tasks = BlockTasks::Pair(arguments, group.block());
    Operation<S, Group>(group, arguments, memory, tasks).Run();
  }
};

using RsaKernels =
    KernelList<Arguments, LatencyKernel<Shape<0>>, LatencyKernel<Shape<1>>, LatencyKernel<Shape<2>>,
               LatencyKernel<Shape<3>>, ThroughputKernel<Shape<0>>, ThroughputKernel<Shape<1>>,
               ThroughputKernel<Shape<2>>, ThroughputKernel<Shape<3>>>;

}  // namespace gpussl::rsa
