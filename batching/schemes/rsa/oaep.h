// OAEP decoding with no label, in constant time.
//
// OpenSSL's own hashes through EVP, whose contexts allocate and share a reference count. With many
// threads that costs ten times as much as the hashing, and holds a GPU to under half its rate.
#pragma once

#include <cstdint>
#include <span>

namespace gpussl {

struct OaepMessage {
  uint32_t valid;  // A mask.
  uint32_t length;
};

// DecodeOaep destroys `block`, which has at least 2 * digest_size + 2 bytes, and changes `to` only
// if that is valid. `digest_size` names SHA-1 or a SHA-2.
//
// Secret: the block, the message and the result.
OaepMessage DecodeOaep(uint32_t digest_size, std::span<uint8_t> block, uint8_t* to);

}  // namespace gpussl
