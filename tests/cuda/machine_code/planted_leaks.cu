// Kernels that the check of the machine code must refuse, and one that it must pass.
#include "cuda/simt/intrinsics.h"

extern "C" {

__global__ void Clean(const uint32_t* count, uint32_t* secrets) {
  for (uint32_t i = gpussl::simt::LoadPublic(*count); i != 0; --i) secrets[i] *= secrets[i - 1];
}

__global__ void LeakByTable(const uint32_t* table, uint32_t* secrets) {
  secrets[0] = table[secrets[threadIdx.x] * 3 >> 28];
}

__global__ void LeakByLoop(uint32_t* secrets) {
  uint32_t x = secrets[0];
  GPUSSL_NO_UNROLL
  for (uint32_t bits = secrets[1]; bits != 0; bits >>= 1) x = x * x + 1;
  secrets[0] = x;
}

__global__ void LeakByCondition(uint32_t* secrets) {
  if ((__shfl_sync(~0U, secrets[threadIdx.x], 3) & 1) != 0) secrets[64] = 1;
}

__global__ void LeakByLane(uint32_t* secrets) {
  secrets[0] = __shfl_sync(~0U, threadIdx.x, static_cast<int>(secrets[1]));
}

// The secret is only in the high half of a product.
__global__ void LeakByWideResult(const uint32_t* table, uint32_t* secrets) {
  const uint64_t sum = gpussl::simt::Mad(threadIdx.x, 77777, uint64_t{secrets[1]} << 32);
  secrets[0] = table[sum >> 32];
}

__global__ void LeakByTensorCore(uint32_t* secrets) {
  gpussl::simt::SumFragment sum = {};
  gpussl::simt::GpuGroup().Mma(sum, {{1, 2, 3, secrets[1]}}, {{threadIdx.x, 5}});
  secrets[sum.word[3]] = 0;
}

__global__ void LeakByStack(uint32_t* secrets) {
  volatile uint32_t kept[4];
  kept[2] = secrets[1];
  secrets[kept[2]] = 0;
}
}
