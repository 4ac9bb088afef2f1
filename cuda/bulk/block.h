// Sixteen bytes in registers, and their way to and from memory at any alignment.
//
// Secret: the bytes. Public: addresses and counts.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/bulk/task.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

// The words are little-endian.
struct alignas(16) Block {
  uint32_t word[4];
};

GPUSSL_DEVICE Block operator^(const Block& a, const Block& b) {
  return {
      {a.word[0] ^ b.word[0], a.word[1] ^ b.word[1], a.word[2] ^ b.word[2], a.word[3] ^ b.word[3]}};
}

GPUSSL_DEVICE Block IvOf(const Chain& chain) {
  return {{chain.word[0], chain.word[1], chain.word[2], chain.word[3]}};
}

GPUSSL_DEVICE Chain ChainOf(const Block& iv) {
  return {{iv.word[0], iv.word[1], iv.word[2], iv.word[3], 0}};
}

// LoadPart reads `count` bytes, at most 16, and leaves the rest zero.
GPUSSL_DEVICE Block LoadPart(const uint8_t* from, uint32_t count) {
  Block block = {};
  GPUSSL_UNROLL
  for (uint32_t i = 0; i < kAesBlock; ++i) {
    if (i < count) block.word[i / 4] |= uint32_t{from[i]} << 8 * (i % 4);
  }
  return block;
}

GPUSSL_DEVICE void StorePart(const Block& block, uint8_t* to, uint32_t count) {
  GPUSSL_UNROLL
  for (uint32_t i = 0; i < kAesBlock; ++i) {
    if (i < count) to[i] = static_cast<uint8_t>(block.word[i / 4] >> 8 * (i % 4));
  }
}

// A GPU has no unaligned access, so these two work in whole words where they can.
GPUSSL_DEVICE Block Load(const uint8_t* from) {
  const auto address = reinterpret_cast<uintptr_t>(from);
  if (address % 16 == 0) return *reinterpret_cast<const Block*>(from);
  const uint32_t lead = (0 - address) % 4;
  const auto* const words = reinterpret_cast<const uint32_t*>(from + lead);
  if (lead == 0) return {{words[0], words[1], words[2], words[3]}};
  uint32_t first = 0;
  uint32_t last = 0;
  GPUSSL_UNROLL
  for (uint32_t i = 1; i < 4; ++i) {
    if (i <= lead) first |= uint32_t{from[lead - i]} << (32 - 8 * i);
    if (i + lead <= 4) last |= uint32_t{from[lead + 11 + i]} << (8 * i - 8);
  }
  const uint32_t shift = 32 - 8 * lead;
  return {{simt::FunnelRight(first, words[0], shift), simt::FunnelRight(words[0], words[1], shift),
           simt::FunnelRight(words[1], words[2], shift), simt::FunnelRight(words[2], last, shift)}};
}

GPUSSL_DEVICE void Store(const Block& block, uint8_t* to) {
  const auto address = reinterpret_cast<uintptr_t>(to);
  if (address % 16 == 0) {
    *reinterpret_cast<Block*>(to) = block;
    return;
  }
  const uint32_t lead = (0 - address) % 4;
  auto* const words = reinterpret_cast<uint32_t*>(to + lead);
  GPUSSL_UNROLL
  for (uint32_t i = 0; i < 3; ++i) {
    words[i] = simt::FunnelRight(block.word[i], block.word[i + 1], 8 * lead);
    if (i < lead) to[i] = static_cast<uint8_t>(block.word[0] >> 8 * i);
    if (lead != 0 && i + 1 >= lead) to[13 + i] = static_cast<uint8_t>(block.word[3] >> (8 * i + 8));
  }
  if (lead == 0) words[3] = block.word[3];
}

// FillFrom sets byte `first` and those after it, which are zeros, to `value`.
GPUSSL_DEVICE Block FillFrom(Block block, uint32_t first, uint32_t value) {
  GPUSSL_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t kept = first > 4 * i ? first - 4 * i : 0;
    if (kept < 4) block.word[i] |= value * 0x01010101 << 8 * kept;
  }
  return block;
}

}  // namespace gpussl::bulk
