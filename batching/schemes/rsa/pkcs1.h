// PKCS#1 v1.5 encryption padding, removed in constant time.
//
// Secret: the block, the message, its length and whether there was one.
#pragma once

#include <cstdint>
#include <span>

namespace gpussl {

struct Pkcs1Message {
  uint32_t valid;  // A mask.
  uint32_t start;  // In the block. If valid, it is 11 to the block's size.
};

[[nodiscard]] Pkcs1Message FindMessage(std::span<const uint8_t> block);

// CopyTail writes block[start:] to `to` where `wanted` is set, and overwrites `block`. `to` has
// room for the longest message, and its bytes past this one keep their values.
void CopyTail(std::span<uint8_t> block, uint32_t start, uint32_t wanted, uint8_t* to);

inline constexpr size_t kPremasterBytes = 48;

// DecodePremaster replaces `secret`, which is random, by the block's message if that is a TLS
// premaster secret of this version.
void DecodePremaster(std::span<const uint8_t> block, uint32_t version, std::span<uint8_t> secret);

}  // namespace gpussl
