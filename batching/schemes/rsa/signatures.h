// The encodings of a digest for an RSA signature. Nothing here is secret. They throw
// std::bad_alloc, and take a block as long as the modulus, with room for what it must hold.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/hashes.h"

namespace gpussl {

struct SignatureDigest {
  explicit SignatureDigest(const char* name);

  // `padding` is RSA_PKCS1_PADDING or RSA_X931_PADDING.
  [[nodiscard]] bool Encode(std::span<const uint8_t> digest, int padding,
                            std::span<uint8_t> block) const;

  MdPtr method;
  size_t size = 0;
  int x931_id = -1;
  std::vector<uint8_t> prefix;  // Of a DigestInfo.
};

// The caller draws the salt. OpenSSL's own encoding would call the program's RAND_METHOD.
void EncodePss(const Hash& hash, const Hash& mask_hash, std::span<const uint8_t> digest,
               std::span<const uint8_t> salt, int modulus_bits, std::span<uint8_t> block);

}  // namespace gpussl
