// The thin layer that kernels are written against. All of the project's PTX is in this folder.
//
// A function that one thread runs alone has its portable twin beside it. The functions that
// threads run together are members of a group: GpuGroup here, EmulatedGroup on the CPU.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define GPUSSL_DEVICE __device__ __forceinline__
#define GPUSSL_PORTABLE __host__ __device__ __forceinline__
#define GPUSSL_UNROLL _Pragma("unroll")
#define GPUSSL_UNROLL_ON_HOST_TOO _Pragma("unroll")
#define GPUSSL_UNROLL_BY_2 _Pragma("unroll 2")
#define GPUSSL_UNROLL_BY_8 _Pragma("unroll 8")
#define GPUSSL_NO_UNROLL _Pragma("unroll 1")
#else
#define GPUSSL_DEVICE inline
#define GPUSSL_PORTABLE inline
#define GPUSSL_UNROLL
#define GPUSSL_UNROLL_ON_HOST_TOO _Pragma("GCC unroll 80")
#define GPUSSL_UNROLL_BY_2
#define GPUSSL_UNROLL_BY_8
#define GPUSSL_NO_UNROLL
#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#endif
#endif

namespace gpussl::simt {

inline constexpr int kWarp = 32;

// One thread's share of the operands of a 16 x 32 by 32 x 8 product of bytes, as PTX lays out
// mma.m16n8k32. Lane 4 g + t brings bytes 4 t to 4 t + 3 of each 16 of the depth: of rows g and
// g + 8 in turn, and of column g. It receives columns 2 t and 2 t + 1 of row g and of row g + 8.
struct alignas(16) LeftFragment {
  uint32_t word[4];
};
struct alignas(8) RightFragment {
  uint32_t word[2];
};
struct SumFragment {
  uint32_t word[4];
};

// Four words that move in one access.
struct alignas(16) Quad {
  uint32_t word[4];
};

// Declassify marks a value that follows from secrets as public. It does nothing, except under the
// constant-time check.
template <typename T>
GPUSSL_PORTABLE T Declassify(T value) {
#ifdef VALGRIND_MAKE_MEM_DEFINED
  VALGRIND_MAKE_MEM_DEFINED(&value, sizeof(value));
#endif
  return value;
}

// Mad returns x * y + z. Written as a carry pair, it compiles to one GPU instruction.
GPUSSL_PORTABLE uint64_t Mad(uint32_t x, uint32_t y, uint64_t z = 0) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .u32 lo, hi; mov.b64 {lo, hi}, %0; mad.lo.cc.u32 lo, %1, %2, lo; "
      "madc.hi.u32 hi, %1, %2, hi; mov.b64 %0, {lo, hi}; }"
      : "+l"(z)
      : "r"(x), "r"(y));
  return z;
#else
  return uint64_t{x} * y + z;
#endif
}

// AddShifted16 returns low + high * 2^16, for `high` below 2^31. It spares the GPU's multiplier.
GPUSSL_PORTABLE uint64_t AddShifted16(uint32_t low, uint32_t high) {
#ifdef __CUDA_ARCH__
  high += low >> 16;
  return uint64_t{high >> 16} << 32 | __byte_perm(low, high, 0x5410);
#else
  return low + (uint64_t{high} << 16);
#endif
}

// SelectIfEqual returns `yes` if x == y, else `no`. No compiler can turn it into a branch, so all
// four may be secret.
GPUSSL_PORTABLE uint32_t SelectIfEqual(uint32_t x, uint32_t y, uint32_t yes, uint32_t no) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred p; setp.eq.u32 p, %1, %2; selp.b32 %0, %3, %0, p; }"
      : "+r"(no)
      : "r"(x), "r"(y), "r"(yes));
  return no;
#else
  auto mask = static_cast<uint32_t>((uint64_t{x ^ y} - 1) >> 32);
  asm("" : "+r"(mask));
  return (yes & mask) | (no & ~mask);
#endif
}

// TransposeBytes returns in word i the bytes i of the four words.
GPUSSL_PORTABLE Quad TransposeBytes(const Quad& in) {
#ifdef __CUDA_ARCH__
  const uint32_t low01 = __byte_perm(in.word[0], in.word[1], 0x5140);
  const uint32_t low23 = __byte_perm(in.word[2], in.word[3], 0x5140);
  const uint32_t high01 = __byte_perm(in.word[0], in.word[1], 0x7362);
  const uint32_t high23 = __byte_perm(in.word[2], in.word[3], 0x7362);
  return {{__byte_perm(low01, low23, 0x5410), __byte_perm(low01, low23, 0x7632),
           __byte_perm(high01, high23, 0x5410), __byte_perm(high01, high23, 0x7632)}};
#else
  Quad out = {};
  for (int i = 0; i < 16; ++i) out.word[i / 4] |= (in.word[i % 4] >> i / 4 * 8 & 0xff) << i % 4 * 8;
  return out;
#endif
}

GPUSSL_PORTABLE uint32_t SwapBytes(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

// FunnelRight returns the low word of high:low >> (shift modulo 32).
GPUSSL_PORTABLE uint32_t FunnelRight(uint32_t low, uint32_t high, uint32_t shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, shift);
#else
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> shift % 32);
#endif
}

GPUSSL_PORTABLE uint32_t RotateRight(uint32_t word, uint32_t shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(word, word, shift);
#else
  return word >> shift % 32 | word << (32 - shift) % 32;
#endif
}

// BitWidth returns the position of the highest set bit, plus one. `word` is public.
GPUSSL_PORTABLE int BitWidth(uint32_t word) {
#ifdef __CUDA_ARCH__
  return 32 - __clz(static_cast<int>(word));
#else
  return word == 0 ? 0 : 32 - __builtin_clz(word);
#endif
}

// LoadAfresh reads memory, whatever the compiler believes that it holds.
GPUSSL_PORTABLE uint32_t LoadAfresh(const uint32_t& word) {
  return *static_cast<const volatile uint32_t*>(&word);
}

// LoadPublic reads global memory that holds no secret. Its cache hint marks it for the check of the
// machine code, which takes every other load for a secret.
template <typename T>
GPUSSL_DEVICE T LoadPublic(const T& from) {
#ifdef __CUDA_ARCH__
  static_assert(sizeof(T) % sizeof(uint32_t) == 0 && alignof(T) >= sizeof(uint32_t));
  constexpr int kWords = sizeof(T) / sizeof(uint32_t);
  const auto* const source = reinterpret_cast<const uint32_t*>(&from);
  uint32_t words[kWords];
  GPUSSL_UNROLL
  for (int i = 0; i < kWords; i += alignof(T) >= 16 ? 4 : 1) {
    if constexpr (alignof(T) >= 16) {
      asm volatile("ld.global.L1::evict_last.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                   : "l"(source + i));
    } else {
      asm volatile("ld.global.L1::evict_last.u32 %0, [%1];" : "=r"(words[i]) : "l"(source + i));
    }
  }
  T value;
  memcpy(&value, words, sizeof(T));
  return value;
#else
  return from;
#endif
}

// LoadOnce reads 16 aligned bytes of global memory, and leaves the nearest cache to other data.
template <typename T>
GPUSSL_DEVICE T LoadOnce(const T& from) {
#ifdef __CUDA_ARCH__
  static_assert(sizeof(T) == sizeof(uint4));
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(&from));
  return reinterpret_cast<const T&>(words);
#else
  return from;
#endif
}

// PublishToHost stores `value` so that a host thread that reads it also sees every write that
// this thread made, or was ordered after by a barrier.
GPUSSL_PORTABLE void PublishToHost(uint32_t& word, uint32_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.release.sys.u32 [%0], %1;" : : "l"(&word), "r"(value) : "memory");
#else
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
#endif
}

// TakeTicket adds one to a counter in device memory, and returns what it held. It orders nothing.
GPUSSL_PORTABLE uint32_t TakeTicket(uint32_t& counter) {
#ifdef __CUDA_ARCH__
  return atomicAdd(&counter, 1);
#else
  return __atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED);
#endif
}

// Arrive does the same, and HasArrived reads the counter. What one block wrote before a barrier and
// its arrival, another sees after either call has shown that arrival, and a barrier.
GPUSSL_PORTABLE uint32_t Arrive(uint32_t& counter) {
#ifdef __CUDA_ARCH__
  uint32_t before;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
               : "=r"(before)
               : "l"(&counter)
               : "memory");
  return before;
#else
  return __atomic_fetch_add(&counter, 1, __ATOMIC_ACQ_REL);
#endif
}

GPUSSL_PORTABLE uint32_t HasArrived(const uint32_t& counter) {
#ifdef __CUDA_ARCH__
  uint32_t count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(&counter) : "memory");
  return count;
#else
  return __atomic_load_n(&counter, __ATOMIC_ACQUIRE);
#endif
}

#ifdef __CUDACC__

// GpuGroup is one CUDA thread's view of its block.
struct GpuGroup {
  GPUSSL_DEVICE int thread() const { return static_cast<int>(threadIdx.x); }
  GPUSSL_DEVICE int block() const { return static_cast<int>(blockIdx.x); }

  // Every thread of the block must make these calls.
  GPUSSL_DEVICE void Barrier() const { __syncthreads(); }
  GPUSSL_DEVICE bool AnyInBlock(bool vote) const { return __syncthreads_or(vote) != 0; }

  // Narrow makes the block its first `threads`, a multiple of a warp. It returns false in the rest,
  // which must end at once: a barrier does not wait for threads that have ended.
  GPUSSL_DEVICE bool Narrow(int threads) const {
    Barrier();
    return thread() < threads;
  }

  // Every lane of the warp must make these calls.
  GPUSSL_DEVICE void WarpBarrier() const { __syncwarp(); }
  GPUSSL_DEVICE uint32_t Ballot(bool vote) const { return __ballot_sync(~0U, vote); }
  GPUSSL_DEVICE uint32_t Shuffle(uint32_t word, int from_lane) const {
    return __shfl_sync(~0U, word, from_lane);
  }
  GPUSSL_DEVICE uint32_t Sum(uint32_t word) const { return __reduce_add_sync(~0U, word); }
  GPUSSL_DEVICE void Mma(SumFragment& c, LeftFragment a, RightFragment b) const {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(c.word[0]), "+r"(c.word[1]), "+r"(c.word[2]), "+r"(c.word[3])
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b.word[0]),
          "r"(b.word[1]));
  }
  // MmaChain adds left[t] times `right` to sums[t], over a depth of 16 * kWords bytes. Where kWords
  // is odd, the second half of each last fragment is not read.
  template <int kWords, int kTiles, int kSteps>
  GPUSSL_DEVICE void MmaChain(SumFragment (&sums)[kTiles],
                              const LeftFragment (&left)[kTiles][kSteps],
                              const RightFragment (&right)[kSteps]) const {
    GPUSSL_UNROLL
    for (int i = 0; i < kSteps * kTiles; ++i) {
      SumFragment& c = sums[i % kTiles];
      const LeftFragment& a = left[i % kTiles][i / kTiles];
      const RightFragment& b = right[i / kTiles];
      if (i / kTiles < kWords / 2) {
        Mma(c, a, b);
      } else {
        asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 "
            "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+r"(c.word[0]), "+r"(c.word[1]), "+r"(c.word[2]), "+r"(c.word[3])
            : "r"(a.word[0]), "r"(a.word[1]), "r"(b.word[0]));
      }
    }
  }

  // Trap ends the launch with an error.
  GPUSSL_DEVICE void Trap() const { __trap(); }
};

// GridThread numbers the threads of a launch whose threads do not cooperate.
GPUSSL_DEVICE uint32_t GridThread() { return blockIdx.x * blockDim.x + threadIdx.x; }

#endif  // __CUDACC__

}  // namespace gpussl::simt
