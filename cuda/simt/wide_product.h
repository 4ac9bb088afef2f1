// Products of bytes whose left operand is in registers and whose right one is in shared memory.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// Eight columns of a right operand, 32 bytes deep, by half of the depth and then by column.
struct alignas(128) RightTile {
  uint32_t word[2][8][4];
};

// MultiplyTiles sets sums[t] to the sum over s of left[s] times right[s * stride + t], in the
// fragments of Group::Mma.
//
// Lanes:  kProductThreads neighbouring threads must make this call, with the same `right`. Those
//         that wrote `right` must have called ShareTiles.
// Secret: `left` and `sums`.
#ifndef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr int kProductThreads = kWarp;

template <typename Group>
GPUSSL_DEVICE void ShareTiles(Group& group) {
  group.Barrier();
}

template <typename Group, int kTiles, int kSteps>
GPUSSL_DEVICE void MultiplyTiles(Group& group, SumFragment (&sums)[kTiles],
                                 const LeftFragment (&left)[kSteps], const RightTile* right,
                                 int stride) {
  const int column = group.thread() % kWarp / 4;
  const int part = group.thread() % 4;
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    GPUSSL_UNROLL
    for (int t = 0; t < kTiles; ++t) {
      const RightTile& tile = right[step * stride + t];
      if (step == 0) sums[t] = {};
      group.Mma(sums[t], left[step], {{tile.word[0][column][part], tile.word[1][column][part]}});
    }
  }
}

#else  // Hopper's tensor cores read the tiles themselves, once for four warps.

inline constexpr int kProductThreads = 4 * kWarp;

template <typename Group>
GPUSSL_DEVICE void ShareTiles(Group& group) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  group.Barrier();
}

// PTX names every register, so each width needs its own text.
#define GPUSSL_SUMS_1(t) \
  "+r"(sums[t].word[0]), "+r"(sums[t].word[1]), "+r"(sums[t].word[2]), "+r"(sums[t].word[3])
#define GPUSSL_SUMS_2(t) GPUSSL_SUMS_1(t), GPUSSL_SUMS_1(t + 1)
#define GPUSSL_SUMS_10 \
  GPUSSL_SUMS_2(0), GPUSSL_SUMS_2(2), GPUSSL_SUMS_2(4), GPUSSL_SUMS_2(6), GPUSSL_SUMS_2(8)
#define GPUSSL_WGMMA(columns, more_sums, left_and_right, add, ...)                                 \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " add                                               \
               ", 0;"                                                                              \
               "wgmma.mma_async.sync.aligned.m64n" columns                                         \
               "k32.s32.u8.u8 "                                                                    \
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"   \
               "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39" more_sums \
               "}, " left_and_right ", p; }"                                                       \
               : __VA_ARGS__                                                                       \
               : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]),       \
                 "l"(tiles), "r"(static_cast<int>(accumulate)))

template <int kTiles>
GPUSSL_DEVICE void StartProduct(SumFragment (&sums)[kTiles], LeftFragment left, uint64_t tiles,
                                bool accumulate) {
  if constexpr (kTiles == 10) {
    GPUSSL_WGMMA("80", "", "{%40,%41,%42,%43}, %44", "%45", GPUSSL_SUMS_10);
  } else if constexpr (kTiles == 12) {
    GPUSSL_WGMMA("96", ",%40,%41,%42,%43,%44,%45,%46,%47", "{%48,%49,%50,%51}, %52", "%53",
                 GPUSSL_SUMS_10, GPUSSL_SUMS_2(10));
  } else {
    static_assert(kTiles == 14);
    GPUSSL_WGMMA("112", ",%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55",
                 "{%56,%57,%58,%59}, %60", "%61", GPUSSL_SUMS_10, GPUSSL_SUMS_2(10),
                 GPUSSL_SUMS_2(12));
  }
}

template <typename Group, int kTiles, int kSteps>
GPUSSL_DEVICE void MultiplyTiles(Group& /*group*/, SumFragment (&sums)[kTiles],
                                 const LeftFragment (&left)[kSteps], const RightTile* right,
                                 int stride) {
  // A matrix descriptor counts in 16 bytes: the start, the way to the other half of the depth,
  // and the way to the next tile.
  constexpr uint32_t kTile = sizeof(RightTile) / 16;
  const uint32_t start = static_cast<uint32_t>(__cvta_generic_to_shared(right)) / 16 & 0x3fff;
  // These empty statements keep the compiler from moving arithmetic into the asynchronous part.
  LeftFragment settled[kSteps];
  GPUSSL_UNROLL
  for (int i = 0; i < 4 * kSteps; ++i) {
    settled[i / 4].word[i % 4] = left[i / 4].word[i % 4];
    asm volatile("" : "+r"(settled[i / 4].word[i % 4]));
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    StartProduct(sums, settled[step],
                 uint64_t{kTile} << 32 | (start + step * stride * kTile + (kTile / 2 << 16)),
                 step != 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  GPUSSL_UNROLL
  for (int t = 0; t < kTiles; ++t) asm volatile("" : GPUSSL_SUMS_1(t));
}

#endif

}  // namespace gpussl::simt
