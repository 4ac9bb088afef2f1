// Bitsliced AES: one thread holds two blocks in eight registers.
//
// Layout: bit 8 * row + 2 * column + block of each plane.
// ShiftRows is never applied. After round i, row r is i * r columns out of place; MixColumns looks
// for its neighbours accordingly, and the round keys are stored as much out of place.
//
// Secret: keys and blocks. They choose no branch or address. Public: the key's length.
#pragma once

#include <cstdint>

#include "cuda/bulk/block.h"
#include "cuda/bulk/sbox.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

struct AesSchedule {
  Planes round_key[15];
  uint32_t rounds;
};

struct BlockPair {
  Block block[2];
};

namespace aes {

GPUSSL_DEVICE uint32_t Select(uint32_t mask, uint32_t set, uint32_t clear) {
  return (set & mask) | (clear & ~mask);
}

// Transpose swaps the index of a word with the index of a bit in its byte.
GPUSSL_DEVICE Planes Transpose(Planes x) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int level = 0; level < 3; ++level) {
    const int step = 1 << level;
    const uint32_t low = 0xff / ((1U << step) + 1) * 0x01010101;
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < 8; ++i) {
      if ((i & step) != 0) continue;
      const uint32_t a = x.bit[i];
      const uint32_t b = x.bit[i + step];
      x.bit[i] = Select(low, a, b << step);
      x.bit[i + step] = Select(low, a >> step, b);
    }
  }
  return x;
}

GPUSSL_DEVICE Planes Slice(const BlockPair& pair) {
  Planes words;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 8; ++i) words.bit[i] = pair.block[i % 2].word[i / 2];
  return Transpose(words);
}

GPUSSL_DEVICE BlockPair Unslice(const Planes& planes) {
  const Planes words = Transpose(planes);
  BlockPair pair;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 8; ++i) pair.block[i % 2].word[i / 2] = words.bit[i];
  return pair;
}

// Realign moves between the true state and that after `rounds`, which is even, in either direction.
GPUSSL_DEVICE BlockPair Realign(const BlockPair& pair, uint32_t rounds) {
  const uint32_t odd_rows = rounds % 4 == 2 ? 0xff00ff00 : 0;
  BlockPair result;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 8; ++i) {
    const Block& block = pair.block[i % 2];
    result.block[i % 2].word[i / 2] = Select(odd_rows, block.word[i / 2 ^ 2], block.word[i / 2]);
  }
  return result;
}

// Below returns, for each byte, the one `rows` further down its true column.
GPUSSL_DEVICE uint32_t Below(uint32_t plane, uint32_t rows, uint32_t round) {
  const uint32_t shift = 2 * (rows * round % 4);
  if (shift == 0) return simt::RotateRight(plane, 8 * rows);
  return Select((0xffU >> shift) * 0x01010101, simt::RotateRight(plane, 8 * rows + shift),
                simt::RotateRight(plane, 8 * rows + shift - 8));
}

GPUSSL_DEVICE Planes Double(const Planes& x) {
  const uint32_t top = x.bit[7];
  return {{top, x.bit[0] ^ top, x.bit[1], x.bit[2] ^ top, x.bit[3] ^ top, x.bit[4], x.bit[5],
           x.bit[6]}};
}

GPUSSL_DEVICE Planes operator^(Planes x, const Planes& y) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 8; ++i) x.bit[i] ^= y.bit[i];
  return x;
}

template <uint32_t kRows, uint32_t kRound>
GPUSSL_DEVICE Planes Below(Planes x) {
  GPUSSL_UNROLL_ON_HOST_TOO
  for (uint32_t& plane : x.bit) plane = Below(plane, kRows, kRound);
  return x;
}

// 2a + 3b + c + d is 2(a + b) + b + (c + d).
template <uint32_t kRound>
GPUSSL_DEVICE Planes MixColumns(const Planes& x) {
  const Planes next = Below<1, kRound>(x);
  const Planes sums = x ^ next;
  return Double(sums) ^ next ^ Below<2, kRound>(sums);
}

// The inverse's polynomial is the forward one times 4 y^2 + 5.
template <uint32_t kRound>
GPUSSL_DEVICE Planes InverseMixColumns(const Planes& x) {
  return MixColumns<kRound>(x ^ Double(Double(x ^ Below<2, kRound>(x))));
}

// The branch is on the round's number, which all lanes with one key length share.
template <bool kInverse>
GPUSSL_DEVICE Planes MixInRound(const Planes& x, uint32_t round) {
  if ((round & 1) != 0) {
    if ((round & 2) != 0) return kInverse ? InverseMixColumns<3>(x) : MixColumns<3>(x);
    return kInverse ? InverseMixColumns<1>(x) : MixColumns<1>(x);
  }
  if ((round & 2) != 0) return kInverse ? InverseMixColumns<2>(x) : MixColumns<2>(x);
  return kInverse ? InverseMixColumns<0>(x) : MixColumns<0>(x);
}

GPUSSL_DEVICE uint32_t SubWord(uint32_t word) {
  return Transpose(SubBytes(Transpose({{word}}))).bit[0];
}

}  // namespace aes

GPUSSL_DEVICE BlockPair Encrypt(const AesSchedule& schedule, const BlockPair& pair) {
  using aes::operator^;
  const uint32_t rounds = simt::LoadPublic(schedule.rounds);
  Planes state = aes::Slice(pair) ^ schedule.round_key[0];
  GPUSSL_NO_UNROLL
  for (uint32_t round = 1; round <= rounds; ++round) {
    const Planes key = schedule.round_key[round];
    state = SubBytes(state);
    if (round != rounds) state = aes::MixInRound<false>(state, round);
    state = state ^ key;
  }
  return aes::Realign(aes::Unslice(state), rounds);
}

GPUSSL_DEVICE Block Encrypt(const AesSchedule& schedule, const Block& block) {
  return Encrypt(schedule, BlockPair{{block}}).block[0];
}

GPUSSL_DEVICE BlockPair Decrypt(const AesSchedule& schedule, const BlockPair& pair) {
  using aes::operator^;
  const uint32_t rounds = simt::LoadPublic(schedule.rounds);
  Planes state = aes::Slice(aes::Realign(pair, rounds)) ^ schedule.round_key[rounds];
  GPUSSL_NO_UNROLL
  for (uint32_t round = rounds; round-- != 0;) {
    const Planes key = schedule.round_key[round];
    state = InverseSubBytes(state) ^ key;
    if (round != 0) state = aes::MixInRound<true>(state, round);
  }
  return aes::Unslice(state);
}

// ExpandKey takes a key of 4, 6 or 8 words. It works in the schedule's own memory.
GPUSSL_DEVICE void ExpandKey(const uint32_t* key, uint32_t key_words, AesSchedule& schedule) {
  const uint32_t rounds = schedule.rounds = key_words + 6;
  const auto word = [&](uint32_t i) -> uint32_t& { return schedule.round_key[i / 4].bit[i % 4]; };
  uint32_t last = 0;
  for (uint32_t i = 0; i < key_words; ++i) word(i) = last = key[i];
  uint32_t constant = 1;
  GPUSSL_NO_UNROLL
  for (uint32_t i = key_words, place = 0; i < 4 * rounds + 4; ++i) {
    if (place == 0 || (place == 4 && key_words == 8)) last = aes::SubWord(last);
    if (place == 0) {
      last = simt::RotateRight(last, 8) ^ constant;
      constant = constant << 1 ^ (constant >> 7) * 0x11b;
    }
    word(i) = last ^= word(i - key_words);
    if (++place == key_words) place = 0;
  }

  GPUSSL_NO_UNROLL
  for (uint32_t round = 0; round <= rounds; ++round) {
    Block moved = {};
    GPUSSL_UNROLL
    for (uint32_t i = 0; i < kAesBlock; ++i) {
      const uint32_t row = i % 4;
      moved.word[i / 4] |= word(4 * round + (i / 4 - round * row) % 4) & 0xffU << 8 * row;
    }
    schedule.round_key[round] = aes::Slice({{moved, moved}});
  }
}

}  // namespace gpussl::bulk
