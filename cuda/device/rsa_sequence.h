// The kernels of each RSA plan and their order, for both the GPU and the emulator.
//
// A kernel is a type with:
//   kThreads, Memory   a block's threads and its shared memory;
//   kResidentBlocks    the blocks that must fit a multiprocessor's registers;
//   Blocks(arguments)  the blocks of a launch;
//   Run(...)           what each thread does.
#pragma once

#include "cuda/rsa/half_operation.h"
#include "cuda/rsa/operation.h"
#include "cuda/rsa/wide_power.h"

namespace gpussl::rsa {

template <typename S>
struct LatencyKernel {
  using L = LatencyShape<S::kIndex>;
  using Memory = LatencyMemory<L>;
  static constexpr int kThreads = kLatencyThreads;
  static constexpr int kResidentBlocks = kLatencyParameters[S::kIndex].resident_blocks;
  static constexpr int Blocks(const Arguments& arguments) { return 2 * arguments.count; }

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, Memory& memory) {
    HalfOperation<L, Group>(group, arguments, memory).Run();
  }
};

// The kernels whose blocks take two tasks each.
template <typename S, typename SharedMemory, int kResident>
struct PairKernel {
  using Memory = SharedMemory;
  static constexpr int kThreads = S::kThreads;
  static constexpr int kResidentBlocks = kResident;
  static constexpr int Blocks(const Arguments& arguments) { return (arguments.count + 1) / 2; }

  template <typename Group>
  GPUSSL_DEVICE static Operation<S, Memory, Group> Pair(Group& group, const Arguments& arguments,
                                                        Memory& memory) {
    return {group, arguments, memory, BlockTasks::Pair(arguments, group.block())};
  }
};

template <typename S>
struct ThroughputKernel
    : PairKernel<S, ThroughputMemory<S>, kParameters[S::kIndex].resident_blocks> {
  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments,
                                ThroughputMemory<S>& memory) {
    ThroughputKernel::Pair(group, arguments, memory).Run();
  }
};

// These mostly wait, for the bus and at barriers, so a multiprocessor takes as many of their blocks
// as its registers can.
inline constexpr int kResidentAroundWide[kSizes] = {6, 4, 2, 1};
template <typename S>
using AroundWidePower = PairKernel<S, BlockMemory<S>, kResidentAroundWide[S::kIndex]>;

template <typename S>
struct WideBeginKernel : AroundWidePower<S> {
  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, BlockMemory<S>& memory) {
    WideBeginKernel::Pair(group, arguments, memory).Begin(arguments);
  }
};

template <typename S>
struct WidePowerKernel {
  using W = WideShape<S::kIndex>;
  using Memory = WideMemory<W>;
  static constexpr int kThreads = W::kThreads;
  static constexpr int kResidentBlocks = kWideParameters[S::kIndex].resident_blocks;
  static constexpr int Blocks(const Arguments& arguments) { return 2 * arguments.segment_count; }

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, Memory& memory) {
    WidePower<W, Group>(group, memory).Run(arguments);
  }
};

template <typename S>
struct WideEndKernel : AroundWidePower<S> {
  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const Arguments& arguments, BlockMemory<S>& memory) {
    WideEndKernel::Pair(group, arguments, memory).End(arguments);
  }
};

// ForEachKernel calls `visit` with each of a plan's kernels, in the order in which they run.
template <int kSize = 0, typename Visit>
void ForEachKernel(int size, Plan plan, const Visit& visit) {
  if constexpr (kSize + 1 < kSizes) {
    if (size != kSize) return ForEachKernel<kSize + 1>(size, plan, visit);
  }
  using S = Shape<kSize>;
  switch (plan) {
    case Plan::kLatency:
      return visit(LatencyKernel<S>());
    case Plan::kThroughput:
      return visit(ThroughputKernel<S>());
    case Plan::kWide:
      visit(WideBeginKernel<S>());
      visit(WidePowerKernel<S>());
      return visit(WideEndKernel<S>());
  }
}

}  // namespace gpussl::rsa
