// Keccak-f[1600] (FIPS 202), on a state that one thread holds and on one that a warp holds.
//
// Secret: the state.
#pragma once

#include <cstdint>

#include "cuda/simt/integers.h"

namespace gpussl::mldsa {

inline constexpr int kStateWords = 25;
inline constexpr int kRounds = 24;
inline constexpr int kRate = 17;  // Of SHAKE256, in words.
inline constexpr uint64_t kPadFirst = 0x1f;
inline constexpr uint64_t kPadLast = uint64_t{1} << 63;

template <typename Group>
GPUSSL_DEVICE int LaneOf(const Group& group) {
  return group.thread() & (simt::kWarp - 1);
}

struct KeccakConstants {
  uint64_t round[kRounds] = {};
  int rotation[kStateWords] = {};

  constexpr KeccakConstants() {
    for (int t = 0, x = 1, y = 0, lfsr = 1; t < kRounds; ++t) {
      rotation[x + 5 * y] = (t + 1) * (t + 2) / 2 % 64;
      const int next_y = (2 * x + 3 * y) % 5;
      x = y;
      y = next_y;
      for (int j = 0; j < 7; ++j) {
        round[t] |= static_cast<uint64_t>(lfsr & 1) << ((1 << j) - 1);
        lfsr = (lfsr << 1) ^ (lfsr >> 7) * 0x171;
      }
    }
  }
};
GPUSSL_COMMON_TABLE KeccakConstants kKeccak;

GPUSSL_DEVICE void Permute(uint64_t (&a)[kStateWords]) {
  using simt::RotateLeft64, simt::Xor3;
  constexpr KeccakConstants kKnown;
  GPUSSL_NO_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    uint64_t parity[5];
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int x = 0; x < 5; ++x) {
      parity[x] = Xor3(Xor3(a[x], a[x + 5], a[x + 10]), a[x + 15], a[x + 20]);
    }
    uint64_t b[kStateWords];
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < kStateWords; ++i) {
      const int x = i % 5;
      const int y = i / 5;
      const uint64_t mixed = Xor3(a[i], parity[(x + 4) % 5], RotateLeft64(parity[(x + 1) % 5], 1));
      b[y + (2 * x + 3 * y) % 5 * 5] = RotateLeft64(mixed, kKnown.rotation[i]);
    }
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < kStateWords; ++i) {
      a[i] = b[i] ^ (~b[i / 5 * 5 + (i + 1) % 5] & b[i / 5 * 5 + (i + 2) % 5]);
    }
    a[0] ^= kKeccak.round[round];
  }
}

// The lanes that one lane reads in a round.
struct alignas(16) Route {
  int below[3];       // One, two and four rows down its column.
  int before, after;  // In the columns on either side.
  int source[3];      // Those whose words move to its own place and to the next two.
  int rotation;
};

struct Routes {
  Route of[simt::kWarp] = {};

  constexpr Routes() {
    constexpr KeccakConstants kKnown;
    for (int lane = 0; lane < kStateWords; ++lane) {
      const int x = lane % 5;
      const int y = lane / 5;
      Route& route = of[lane];
      for (int i = 0; i < 3; ++i) {
        route.below[i] = x + (y + (1 << i)) % 5 * 5;
        route.source[i] = (x + i + 3 * y) % 5 + (x + i) % 5 * 5;
      }
      route.before = (x + 4) % 5;
      route.after = (x + 1) % 5;
      route.rotation = kKnown.rotation[lane];
    }
  }
};
GPUSSL_LANES_TABLE Routes kRoutes;

template <typename Group>
GPUSSL_DEVICE uint64_t ShuffleWord(Group& group, uint64_t word, int from_lane) {
  const uint32_t low = group.Shuffle(static_cast<uint32_t>(word), from_lane);
  return uint64_t{group.Shuffle(static_cast<uint32_t>(word >> 32), from_lane)} << 32 | low;
}

// PermuteAcross takes and returns word i of the state in lane i. Every lane must make this call,
// and those from 25 on are not read.
template <typename Group>
GPUSSL_OUTLINED uint64_t PermuteAcross(Group& group, uint64_t a) {
  const Route route = simt::LoadPublic(kRoutes.of[LaneOf(group)]);
  const uint64_t in_first_lane = LaneOf(group) == 0 ? ~uint64_t{0} : 0;
  GPUSSL_UNROLL_BY_8
  for (int round = 0; round < kRounds; ++round) {
    const uint64_t two = a ^ ShuffleWord(group, a, route.below[0]);
    const uint64_t fifth = ShuffleWord(group, a, route.below[2]);
    const uint64_t parity = two ^ fifth ^ ShuffleWord(group, two, route.below[1]);
    const uint64_t after = ShuffleWord(group, parity, route.after);
    const uint64_t before = ShuffleWord(group, parity, route.before);
    a = simt::RotateLeft64(a ^ before ^ simt::RotateLeft64(after, 1), route.rotation);
    uint64_t b[3];
    GPUSSL_UNROLL
    for (int i = 0; i < 3; ++i) b[i] = ShuffleWord(group, a, route.source[i]);
    a = b[0] ^ (kKeccak.round[round] & in_first_lane) ^ (~b[1] & b[2]);
  }
  return a;
}

// Padded returns word i of a state that has absorbed `words` whole words, of which the i-th is
// `word`, and then `tail`, which ends in the first byte of the padding.
GPUSSL_DEVICE uint64_t Padded(int i, uint64_t word, int words, uint64_t tail = kPadFirst) {
  return (i < words ? word : i == words ? tail : 0) | (i == kRate - 1 ? kPadLast : 0);
}

}  // namespace gpussl::mldsa
