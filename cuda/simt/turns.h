// Taking turns: blocks with a room of device memory, and warps with a scheduler.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"
#include "cuda/simt/wide_product.h"

namespace gpussl::simt {

// Multiprocessor returns a number that the blocks running beside this one seldom have.
GPUSSL_DEVICE uint32_t Multiprocessor() {
  uint32_t number = 0;
#ifdef __CUDA_ARCH__
  asm("mov.u32 %0, %%smid;" : "=r"(number));
#endif
  return number;
}

// A lock is 0 while it is free. One thread takes it for its block, before a barrier, and frees it
// after one.
GPUSSL_DEVICE bool TryToLock(uint32_t& lock) { return Arrive(lock) == 0; }
GPUSSL_DEVICE void Unlock(uint32_t& lock) {
#ifdef __CUDA_ARCH__
  asm volatile("st.release.gpu.global.u32 [%0], 0;" : : "l"(&lock) : "memory");
#else
  __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
#endif
}

// Uniform returns a value that a warp's lanes share, and so tells the compiler that they do.
template <typename Group>
GPUSSL_DEVICE int Uniform(Group& group, int value) {
  return static_cast<int>(group.Shuffle(static_cast<uint32_t>(value), 0));
}

struct NoTurns {
  static constexpr int kThreads = kProductThreads;  // That must take part together.

  NoTurns() = default;
  GPUSSL_DEVICE NoTurns(int /*warp*/, int /*once*/) {}

  GPUSSL_DEVICE void Begin() const {}
  GPUSSL_DEVICE void Await() const {}
  GPUSSL_DEVICE void Pass() const {}
  GPUSSL_DEVICE void End() const {}
};

#ifdef GPUSSL_HAS_WGMMA

// Turns lets the two groups of four warps in a block alternate. Each warp shares a scheduler with
// one of the other group, and only one of the two is between Await and the next Pass. Begin is the
// first Await, and End the last Pass.
class Turns {
 public:
  static constexpr int kThreads = 2 * kProductThreads;

  // `once` is 1, but unknown to the compiler, which moves no arithmetic across a loop.
  GPUSSL_DEVICE Turns(int warp, int once) : warp_(warp), once_(once) {}

  GPUSSL_DEVICE void Begin() const {
    if (warp_ >= 4) Pass();
    Await();
  }
  GPUSSL_DEVICE void Await() const {
    int left = once_;
    GPUSSL_NO_UNROLL
    do {
      asm volatile("bar.sync %0, 64;" ::"r"(1 + warp_) : "memory");
    } while (--left != 0);
  }
  GPUSSL_DEVICE void Pass() const {
    asm volatile("bar.arrive %0, 64;" ::"r"(1 + (warp_ + 4) % 8) : "memory");
  }
  GPUSSL_DEVICE void End() const {
    Pass();
    if (warp_ < 4) Await();
  }

 private:
  int warp_;
  int once_;
};

#else

using Turns = NoTurns;

#endif

}  // namespace gpussl::simt
