#include "batching/schemes/rsa/oaep.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "batching/schemes/rsa/constant_time.h"
#include "batching/schemes/rsa/pkcs1.h"
#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

template <typename State, auto kInit, auto kUpdate, auto kFinal>
OaepMessage Decode(uint32_t digest_size, std::span<uint8_t> block, uint8_t* to) {
  Wiped<State> state;
  Wiped<std::array<uint8_t, SHA512_DIGEST_LENGTH>> digest;
  const auto unmask = [&](std::span<uint8_t> masked, std::span<const uint8_t> seed) {
    for (uint32_t at = 0, i = 0; at < masked.size(); at += digest_size, ++i) {
      const uint32_t counter = __builtin_bswap32(i);
      kInit(&state);
      kUpdate(&state, seed.data(), seed.size());
      kUpdate(&state, &counter, sizeof(counter));
      kFinal(digest.data(), &state);
      const size_t count = std::min<size_t>(digest_size, masked.size() - at);
      for (size_t j = 0; j < count; ++j) masked[at + j] ^= digest[j];
    }
  };
  const std::span<uint8_t> seed = block.subspan(1, digest_size);
  const std::span<uint8_t> data = block.subspan(1 + digest_size);
  unmask(seed, data);
  unmask(data, seed);

  // The data is the empty label's digest, any number of zeros, a one, and the message.
  kInit(&state);
  kFinal(digest.data(), &state);
  uint32_t wrong = block[0];
  for (uint32_t i = 0; i < digest_size; ++i) wrong |= data[i] ^ digest[i];
  const auto size = static_cast<uint32_t>(block.size());
  uint32_t found = 0;
  uint32_t start = 0;
  for (uint32_t i = 1 + 2 * digest_size; i < size; ++i) {
    const uint32_t first = ~ct::IsZero(block[i]) & ~found;
    wrong |= first & (block[i] ^ 1U);
    start = ct::Select(first, i + 1, start);
    found |= first;
  }
  const uint32_t valid = found & ct::IsZero(wrong);
  CopyTail(block, start, valid, to);
  return {valid, valid & (size - start)};
}

}  // namespace

OaepMessage DecodeOaep(uint32_t digest_size, std::span<uint8_t> block, uint8_t* to) {
  const auto decode = digest_size == SHA_DIGEST_LENGTH
                          ? Decode<SHA_CTX, SHA1_Init, SHA1_Update, SHA1_Final>
                      : digest_size == SHA224_DIGEST_LENGTH
                          ? Decode<SHA256_CTX, SHA224_Init, SHA224_Update, SHA224_Final>
                      : digest_size == SHA256_DIGEST_LENGTH
                          ? Decode<SHA256_CTX, SHA256_Init, SHA256_Update, SHA256_Final>
                      : digest_size == SHA384_DIGEST_LENGTH
                          ? Decode<SHA512_CTX, SHA384_Init, SHA384_Update, SHA384_Final>
                          : Decode<SHA512_CTX, SHA512_Init, SHA512_Update, SHA512_Final>;
  return decode(digest_size, block, to);
}

}  // namespace gpussl
