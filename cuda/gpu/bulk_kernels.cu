#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/bulk/bookkeeping.h"
#include "cuda/bulk/serial.h"
#include "cuda/gpu/bulk_kernels.h"
#include "cuda/gpu/runtime.h"

namespace gpussl::bulk {
namespace {

// One warp to a block spreads a few long messages over all the multiprocessors.
constexpr uint32_t kNarrow = simt::kWarp;
constexpr uint32_t kWide = 128;
constexpr uint32_t kCopyThreads = 256;

// The driver puts the bytes of a copy of up to this size into its command ring, where they stay. So
// a kernel makes those.
constexpr size_t kMostInlined = 64 << 10;
// Past a few moves, one kernel makes all that are shorter than this. Each call costs the host as
// much time as the bus needs for this many bytes.
constexpr size_t kEngineBytes = 256 << 10;
constexpr ptrdiff_t kFewMoves = 3;

__global__ void __launch_bounds__(kNarrow) PrepareTasks(const Workspace work) {
  Prepare(work, simt::GridThread());
}

__global__ void __launch_bounds__(kNarrow) SerialTasks(const Workspace work) {
  RunSerial(work, simt::GridThread());
}

__global__ void __launch_bounds__(kWide) ParallelUnits(const Workspace work) {
  RunParallel(work, simt::GridThread());
}

__global__ void __launch_bounds__(kWide) ConcludeTasks(const Workspace work) {
  Conclude(work, simt::GridThread());
}

__global__ void __launch_bounds__(kCopyThreads) CopySmallMoves(const Move* moves) {
  const Move move = simt::LoadPublic(moves[blockIdx.x]);
  if (move.bytes < kEngineBytes) CopyShare(move, threadIdx.x, kCopyThreads);
}

__global__ void __launch_bounds__(kCopyThreads) CopyOneMove(const Move move) {
  CopyShare(move, simt::GridThread(), gridDim.x * kCopyThreads);
}

struct Ranges {
  Move each[5];
};

__global__ void __launch_bounds__(kCopyThreads) WipeRanges(const Ranges ranges) {
  GPUSSL_UNROLL
  for (const Move& range : ranges.each) {
    for (size_t i = simt::GridThread(); i * sizeof(Block) < range.bytes;
         i += gridDim.x * kCopyThreads) {
      reinterpret_cast<Block*>(range.to)[i] = {};
    }
  }
}

template <typename Argument>
void Run(void (*kernel)(Argument), size_t threads, uint32_t block, Argument argument,
         cudaStream_t stream) {
  void* parameters[] = {&argument};
  Check(cudaLaunchKernel(kernel, dim3((threads + block - 1) / block), dim3(block), parameters, 0,
                         stream),
        "to launch a kernel");
}

// With no scratch memory, CUB only says how much it needs.
void Sort(const Workspace& work, void* scratch, size_t& bytes, cudaStream_t stream) {
  Check(cub::DeviceRadixSort::SortKeys(scratch, bytes, work.ranks, work.order,
                                       static_cast<int>(work.counts.tasks), kTaskIndexBits, 32,
                                       stream),
        "to sort");
}

void Scan(const Workspace& work, void* scratch, size_t& bytes, cudaStream_t stream) {
  Check(cub::DeviceScan::ExclusiveSum(scratch, bytes, work.units, work.first_unit,
                                      static_cast<int>(work.counts.tasks), stream),
        "to scan");
}

}  // namespace

size_t ScratchBytes(uint32_t tasks) {
  const Workspace work = {.counts = {.tasks = tasks}};
  size_t sort = 0;
  size_t scan = 0;
  Sort(work, nullptr, sort, nullptr);
  Scan(work, nullptr, scan, nullptr);
  return std::max(sort, scan);
}

void EnqueueKernels(const Workspace& work, std::span<uint8_t> scratch, cudaStream_t stream) {
  size_t bytes = scratch.size();
  Run(PrepareTasks, work.counts.tasks, kNarrow, work, stream);
  if (work.counts.serial_tasks != 0) {
    Sort(work, scratch.data(), bytes, stream);
    Run(SerialTasks, work.counts.serial_tasks, kNarrow, work, stream);
  }
  if (work.counts.units != 0) {
    Scan(work, scratch.data(), bytes, stream);
    Run(ParallelUnits, work.counts.units, kWide, work, stream);
  }
  Run(ConcludeTasks, work.counts.tasks, kWide, work, stream);
}

void EnqueueMove(const Move& move, cudaStream_t stream) {
  if (move.bytes > kMostInlined) {
    Check(cudaMemcpyAsync(move.to, move.from, move.bytes, cudaMemcpyDefault, stream), "to copy");
  } else if (move.bytes != 0) {
    Run(CopyOneMove, move.bytes / sizeof(Block) + 1, kCopyThreads, move, stream);
  }
}

void EnqueueMoves(std::span<const Move> moves, cudaStream_t stream) {
  const auto is_small = [](const Move& move) { return move.bytes < kEngineBytes; };
  const bool by_kernel = std::count_if(moves.begin(), moves.end(), is_small) > kFewMoves;
  for (const Move& move : moves) {
    if (!by_kernel || !is_small(move)) EnqueueMove(move, stream);
  }
  if (by_kernel) {
    Run(CopySmallMoves, moves.size() * kCopyThreads, kCopyThreads, moves.data(), stream);
  }
}

void EnqueueWipes(const std::array<Move, 5>& ranges, cudaStream_t stream) {
  constexpr size_t kBytesPerThread = 16 * sizeof(Block);
  Ranges argument = {};
  std::copy(ranges.begin(), ranges.end(), argument.each);
  size_t longest = 0;
  for (const Move& range : ranges) longest = std::max(longest, range.bytes);
  Run(WipeRanges, longest / kBytesPerThread + 1, kCopyThreads, argument, stream);
}

}  // namespace gpussl::bulk
