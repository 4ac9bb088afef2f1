// The hashes that signatures and paddings are made with.
//
// They do not go through EVP, whose contexts allocate and share a reference count. With many
// threads that costs several times as much as hashing a short message does.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

namespace gpussl {

inline constexpr size_t kLongestHash = 64;

struct Hash {
  using Pieces = std::initializer_list<std::span<const uint8_t>>;

  const char* name;
  int nid;
  size_t size;
  // `of` hashes the pieces as one message.
  void (*of)(Pieces pieces, uint8_t* digest);
};

// Hashes has SHA-1, SHA-224, SHA-256, SHA-384 and SHA-512, in that order.
inline constexpr size_t kHashes = 5;
[[nodiscard]] std::span<const Hash, kHashes> Hashes();

}  // namespace gpussl
