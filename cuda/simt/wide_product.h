// Products of bytes whose left operand is in registers and whose right one is in shared memory.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

// CUDA 12.0 fails on a kernel that has wgmma both before and after an early return.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 4)
#define GPUSSL_HAS_WGMMA
#endif

namespace gpussl::simt {

// Eight columns of a right operand, 32 bytes deep, by half of the depth and then by column.
struct alignas(128) RightTile {
  uint32_t word[2][8][4];
};

// Settle has the compiler find its words by this point, and start on what uses them no sooner.
// Conceal only hides from it where a word came from.
#ifdef __CUDA_ARCH__
GPUSSL_DEVICE void Settle(uint32_t& x) { asm volatile("" : "+r"(x)); }
GPUSSL_DEVICE void Settle(uint32_t& x, uint32_t& y) { asm volatile("" : "+r"(x), "+r"(y)); }
GPUSSL_DEVICE void Conceal(uint32_t& x) { asm("" : "+r"(x)); }
#else
GPUSSL_DEVICE void Settle(uint32_t& /*x*/) {}
GPUSSL_DEVICE void Settle(uint32_t& /*x*/, uint32_t& /*y*/) {}
GPUSSL_DEVICE void Conceal(uint32_t& /*x*/) {}
#endif

// Afresh returns the group, but the compiler works out anew what follows from a thread's number. It
// would otherwise keep all of that in registers from its first use to its last.
#ifdef __CUDA_ARCH__
struct FreshGroup : GpuGroup {
  GPUSSL_DEVICE int thread() const { return static_cast<int>(number % 1024); }
  uint32_t number;
};
GPUSSL_DEVICE FreshGroup Afresh(GpuGroup& group) {
  return {group, group.Shuffle(threadIdx.x, threadIdx.x % kWarp)};
}
#else
template <typename Group>
GPUSSL_DEVICE Group& Afresh(Group& group) {
  return group;
}
#endif

// IfSet returns bits ? yes : no. No compiler can turn it into a branch, so all three may be secret.
GPUSSL_DEVICE uint32_t IfSet(uint32_t bits, uint32_t yes, uint32_t no) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred p; setp.ge.u32 p, %1, 1; selp.b32 %0, %2, %0, p; }"
      : "+r"(no)
      : "r"(bits), "r"(yes));
  return no;
#else
  return SelectIfEqual(bits, 0, no, yes);
#endif
}

// FirstOfQuad returns the word of the first of four neighbouring lanes, which share a product's
// rows. Every lane of the warp must make this call.
template <typename Group>
GPUSSL_DEVICE uint32_t FirstOfQuad([[maybe_unused]] Group& group, uint32_t word) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(~0U, word, 0, 4);
#else
  return group.Shuffle(word, group.thread() % kWarp / 4 * 4);
#endif
}

// MultiplyTiles sets sums[t] to the sum over s of left[s] times right[s * stride + t], in the
// fragments of Group::Mma. It calls `started` once the product is under way.
//
// Lanes:  kProductThreads neighbouring threads must make this call, with the same `right`. Those
//         that wrote `right` must have called ShareTiles. `left` keeps its value.
// Secret: `left` and `sums`.
#ifndef GPUSSL_HAS_WGMMA

inline constexpr int kProductThreads = kWarp;

template <typename Group>
GPUSSL_DEVICE void ShareTiles(Group& group) {
  group.Barrier();
}

template <typename Group, int kTiles, int kSteps, typename Started>
GPUSSL_DEVICE void MultiplyTiles(Group& group, SumFragment (&sums)[kTiles],
                                 LeftFragment (&left)[kSteps], const RightTile* right, int stride,
                                 const Started& started) {
  const uint32_t column = static_cast<uint32_t>(group.thread()) % kWarp / 4;
  const uint32_t part = static_cast<uint32_t>(group.thread()) % 4;
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    GPUSSL_UNROLL
    for (int t = 0; t < kTiles; ++t) {
      const RightTile& tile = right[step * stride + t];
      if (step == 0) sums[t] = {};
      group.Mma(sums[t], left[step], {{tile.word[0][column][part], tile.word[1][column][part]}});
    }
  }
  started();
}

#else  // Hopper's tensor cores read the tiles themselves, once for four warps.

inline constexpr int kProductThreads = 4 * kWarp;

template <typename Group>
GPUSSL_DEVICE void ShareTiles(Group& group) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  group.Barrier();
}

// PTX names every register, so each width needs its own text. `how` is "=r" to set the sums, which
// tells the compiler that they were not in use before, and "+r" to add to them.
#define GPUSSL_SUMS_1(how, t) \
  how(sums[t].word[0]), how(sums[t].word[1]), how(sums[t].word[2]), how(sums[t].word[3])
#define GPUSSL_SUMS_2(how, t) GPUSSL_SUMS_1(how, t), GPUSSL_SUMS_1(how, t + 1)
#define GPUSSL_SUMS_4(how, t) GPUSSL_SUMS_2(how, t), GPUSSL_SUMS_2(how, t + 2)
#define GPUSSL_TILES_10(how) GPUSSL_SUMS_4(how, 0), GPUSSL_SUMS_4(how, 4), GPUSSL_SUMS_2(how, 8)
#define GPUSSL_TILES_12(how) GPUSSL_TILES_10(how), GPUSSL_SUMS_2(how, 10)
#define GPUSSL_TILES_14(how) GPUSSL_TILES_12(how), GPUSSL_SUMS_2(how, 12)
#define GPUSSL_TILES_18(how) GPUSSL_TILES_14(how), GPUSSL_SUMS_4(how, 14)

// clang-format off
#define GPUSSL_TEN(n) "%" n "0,%" n "1,%" n "2,%" n "3,%" n "4,%" n "5,%" n "6,%" n "7,%" n "8,%" n "9"
#define GPUSSL_NAMES_10 GPUSSL_TEN("") "," GPUSSL_TEN("1") "," GPUSSL_TEN("2") "," GPUSSL_TEN("3")
#define GPUSSL_NAMES_12 GPUSSL_NAMES_10 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define GPUSSL_NAMES_14 GPUSSL_NAMES_12 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define GPUSSL_NAMES_18 GPUSSL_NAMES_14 ",%56,%57,%58,%59," GPUSSL_TEN("6") ",%70,%71"

#define GPUSSL_WGMMA(count, columns, operands, how, add)                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32.u8.u8 "                   \
               "{" GPUSSL_NAMES_##count "}, " operands ", " #add ";"                           \
               : GPUSSL_TILES_##count(how)                                                     \
               : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]),   \
                 "l"(tiles))
#define GPUSSL_START_PRODUCT(count, columns, operands)                                         \
  GPUSSL_DEVICE void StartProduct(SumFragment (&sums)[count], const LeftFragment& left,        \
                                  uint64_t tiles, bool accumulate) {                           \
    if (accumulate) {                                                                          \
      GPUSSL_WGMMA(count, columns, operands, "+r", 1);                                         \
    } else {                                                                                   \
      GPUSSL_WGMMA(count, columns, operands, "=r", 0);                                         \
    }                                                                                          \
  }
GPUSSL_START_PRODUCT(10, 80, "{%40,%41,%42,%43}, %44")
GPUSSL_START_PRODUCT(12, 96, "{%48,%49,%50,%51}, %52")
GPUSSL_START_PRODUCT(14, 112, "{%56,%57,%58,%59}, %60")
GPUSSL_START_PRODUCT(18, 144, "{%72,%73,%74,%75}, %76")
// clang-format on

template <typename Group, int kTiles, int kSteps, typename Started>
GPUSSL_DEVICE void MultiplyTiles(Group& /*group*/, SumFragment (&sums)[kTiles],
                                 LeftFragment (&left)[kSteps], const RightTile* right, int stride,
                                 const Started& started) {
  // A matrix descriptor counts in 16 bytes: the start, the way to the other half of the depth,
  // and the way to the next tile.
  constexpr uint32_t kTile = sizeof(RightTile) / 16;
  const uint32_t start = static_cast<uint32_t>(__cvta_generic_to_shared(right)) / 16 & 0x3fff;
  // The compiler must move no arithmetic into the asynchronous part.
  GPUSSL_UNROLL
  for (int i = 0; i < 4 * kSteps; ++i) Settle(left[i / 4].word[i % 4]);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    StartProduct(sums, left[step],
                 uint64_t{kTile} << 32 | (start + step * stride * kTile + (kTile / 2 << 16)),
                 step != 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  started();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  GPUSSL_UNROLL
  for (int t = 0; t < kTiles; ++t) asm volatile("" : GPUSSL_SUMS_1("+r", t));
}

#endif

}  // namespace gpussl::simt
