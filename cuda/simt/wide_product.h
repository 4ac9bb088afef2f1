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
//         that wrote `right` must have called ShareTiles. `left` keeps its value.
// Secret: `left` and `sums`.
#ifndef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr int kProductThreads = kWarp;

template <typename Group>
GPUSSL_DEVICE void ShareTiles(Group& group) {
  group.Barrier();
}

template <typename Group, int kTiles, int kSteps>
GPUSSL_DEVICE void MultiplyTiles(Group& group, SumFragment (&sums)[kTiles],
                                 LeftFragment (&left)[kSteps], const RightTile* right, int stride) {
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

// PTX names every register, so each width needs its own text. `how` is "=r" to set the sums, which
// tells the compiler that they were not in use before, and "+r" to add to them.
#define GPUSSL_SUMS_1(how, t) \
  how(sums[t].word[0]), how(sums[t].word[1]), how(sums[t].word[2]), how(sums[t].word[3])
#define GPUSSL_SUMS_2(how, t) GPUSSL_SUMS_1(how, t), GPUSSL_SUMS_1(how, t + 1)
#define GPUSSL_SUMS_4(how, t) GPUSSL_SUMS_2(how, t), GPUSSL_SUMS_2(how, t + 2)
#define GPUSSL_TILES_8(how) GPUSSL_SUMS_4(how, 0), GPUSSL_SUMS_4(how, 4)
#define GPUSSL_TILES_10(how) GPUSSL_TILES_8(how), GPUSSL_SUMS_2(how, 8)
#define GPUSSL_TILES_12(how) GPUSSL_TILES_10(how), GPUSSL_SUMS_2(how, 10)
#define GPUSSL_TILES_14(how) GPUSSL_TILES_12(how), GPUSSL_SUMS_2(how, 12)
#define GPUSSL_TILES_28(how)                                                                    \
  GPUSSL_TILES_12(how), GPUSSL_SUMS_4(how, 12), GPUSSL_SUMS_4(how, 16), GPUSSL_SUMS_4(how, 20), \
      GPUSSL_SUMS_4(how, 24)
#define GPUSSL_TILES_30(how) GPUSSL_TILES_28(how), GPUSSL_SUMS_2(how, 28)

// clang-format off
#define GPUSSL_TEN(n) "%" n "0,%" n "1,%" n "2,%" n "3,%" n "4,%" n "5,%" n "6,%" n "7,%" n "8,%" n "9"
#define GPUSSL_NAMES_8 GPUSSL_TEN("") "," GPUSSL_TEN("1") "," GPUSSL_TEN("2") ",%30,%31"
#define GPUSSL_NAMES_10 GPUSSL_NAMES_8 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define GPUSSL_NAMES_12 GPUSSL_NAMES_10 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define GPUSSL_NAMES_14 GPUSSL_NAMES_12 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define GPUSSL_NAMES_28 GPUSSL_NAMES_14 ",%56,%57,%58,%59," GPUSSL_TEN("6") "," GPUSSL_TEN("7") "," \
  GPUSSL_TEN("8") "," GPUSSL_TEN("9") "," GPUSSL_TEN("10") ",%110,%111"
#define GPUSSL_NAMES_30 GPUSSL_NAMES_28 ",%112,%113,%114,%115,%116,%117,%118,%119"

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
GPUSSL_START_PRODUCT(8, 64, "{%32,%33,%34,%35}, %36")
GPUSSL_START_PRODUCT(10, 80, "{%40,%41,%42,%43}, %44")
GPUSSL_START_PRODUCT(12, 96, "{%48,%49,%50,%51}, %52")
GPUSSL_START_PRODUCT(14, 112, "{%56,%57,%58,%59}, %60")
GPUSSL_START_PRODUCT(28, 224, "{%112,%113,%114,%115}, %116")
GPUSSL_START_PRODUCT(30, 240, "{%120,%121,%122,%123}, %124")
// clang-format on

template <typename Group, int kTiles, int kSteps>
GPUSSL_DEVICE void MultiplyTiles(Group& /*group*/, SumFragment (&sums)[kTiles],
                                 LeftFragment (&left)[kSteps], const RightTile* right, int stride) {
  // A matrix descriptor counts in 16 bytes: the start, the way to the other half of the depth,
  // and the way to the next tile.
  constexpr uint32_t kTile = sizeof(RightTile) / 16;
  const uint32_t start = static_cast<uint32_t>(__cvta_generic_to_shared(right)) / 16 & 0x3fff;
  // These empty statements keep the compiler from moving arithmetic into the asynchronous part.
  GPUSSL_UNROLL
  for (int i = 0; i < 4 * kSteps; ++i) asm volatile("" : "+r"(left[i / 4].word[i % 4]));
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    StartProduct(sums, left[step],
                 uint64_t{kTile} << 32 | (start + step * stride * kTile + (kTile / 2 << 16)),
                 step != 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  GPUSSL_UNROLL
  for (int t = 0; t < kTiles; ++t) asm volatile("" : GPUSSL_SUMS_1("+r", t));
}

#endif

}  // namespace gpussl::simt
