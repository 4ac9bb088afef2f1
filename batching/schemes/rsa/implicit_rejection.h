// PKCS#1 v1.5 decoding in which a derived message stands in for one with bad padding, as in OpenSSL
// 3.2.
//
// Secret: the private exponent, the block, the message, its length and whether there was one.
#pragma once

#include <openssl/bn.h>
#include <openssl/sha.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cuda/base/wiped.h"

namespace gpussl {

// HMAC-SHA256 under one key. A decryption takes up to 25 short ones. Through EVP, whose contexts
// allocate and share reference counts, they would cost several times all the rest of it.
struct KeyedSha256 {
  Wiped<SHA256_CTX> inner, outer;
};

// What the message that stands in for one ciphertext's is derived from. It tells nothing of the
// key.
using RejectionSeed = std::array<uint8_t, SHA256_DIGEST_LENGTH>;

class ImplicitRejection {
 public:
  // `size` is the modulus' length in bytes.
  ImplicitRejection(const BIGNUM* private_exponent, size_t size);

  // Decode copies the message as CopyTail does, or else the one that stands in for it, and returns
  // its length. Both spans are as long as the modulus. It throws if the exponent was absent or
  // longer.
  uint32_t Decode(std::span<const uint8_t> ciphertext, std::span<uint8_t> block,
                  uint8_t* to) const {
    return DecodeWith(SeedFor(ciphertext), block, to);
  }
  // Only the first half needs the key.
  [[nodiscard]] Wiped<RejectionSeed> SeedFor(std::span<const uint8_t> ciphertext) const;
  static uint32_t DecodeWith(const Wiped<RejectionSeed>& seed, std::span<uint8_t> block,
                             uint8_t* to);

 private:
  std::optional<KeyedSha256> key_;
};

}  // namespace gpussl
