// The compiled AES and HMAC kernels. These functions add work to a stream, or throw DeviceError.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <span>

#include "cuda/bulk/task.h"

namespace gpussl::bulk {

struct Workspace;

// ScratchBytes is what the scan and the sort of `tasks` need.
size_t ScratchBytes(uint32_t tasks);

void EnqueueKernels(const Workspace& work, std::span<uint8_t> scratch, cudaStream_t stream);
// Both ends of a move are pinned or on the device. It leaves no copy with the driver.
void EnqueueMove(const Move& move, cudaStream_t stream);
// `moves` lies in pinned memory.
void EnqueueMoves(std::span<const Move> moves, cudaStream_t stream);
// EnqueueWipes clears the destinations, which are aligned, up to the next multiple of 16 bytes.
void EnqueueWipes(const std::array<Move, 5>& ranges, cudaStream_t stream);

}  // namespace gpussl::bulk
