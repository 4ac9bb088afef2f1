#include "batching/schemes/rsa/signatures.h"

#include <openssl/rsa.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>

#include "batching/common/system/private_context.h"
#include "batching/schemes/rsa/blocks.h"

namespace gpussl {

SignatureDigest::SignatureDigest(const char* name)
    : method(EVP_MD_fetch(PrivateContext(), name, nullptr)) {
  const OsslPtr<X509_SIG, X509_SIG_free> info(X509_SIG_new());
  if (!method || !info) throw std::bad_alloc();
  size = EVP_MD_get_size(method.get());
  x931_id = RSA_X931_hash_id(EVP_MD_get_type(method.get()));

  X509_ALGOR* algorithm = nullptr;
  ASN1_OCTET_STRING* value = nullptr;
  X509_SIG_getm(info.get(), &algorithm, &value);
  std::array<uint8_t, 128> der = {};
  uint8_t* end = der.data();
  if (X509_ALGOR_set0(algorithm, OBJ_nid2obj(EVP_MD_get_type(method.get())), V_ASN1_NULL,
                      nullptr) != 1 ||
      ASN1_OCTET_STRING_set(value, der.data(), static_cast<int>(size)) != 1 ||
      i2d_X509_SIG(info.get(), &end) <= 0) {
    throw std::bad_alloc();
  }
  prefix.assign(der.data(), end - size);
}

bool SignatureDigest::Encode(std::span<const uint8_t> digest, int padding,
                             std::span<uint8_t> block) const {
  std::array<uint8_t, 128> whole;
  const bool x931 = padding == RSA_X931_PADDING;
  uint8_t* end = x931 ? whole.data() : std::ranges::copy(prefix, whole.data()).out;
  end = std::ranges::copy(digest, end).out;
  if (x931) *end++ = static_cast<uint8_t>(x931_id);
  return PadForSigning(block, {whole.data(), end}, padding);
}

// RFC 8017, section 9.1.1.
void EncodePss(const Hash& hash, const Hash& mask_hash, std::span<const uint8_t> digest,
               std::span<const uint8_t> salt, int modulus_bits, std::span<uint8_t> block) {
  // The encoding has one bit less than the modulus: a masked 00..01 and salt, their hash, and BC.
  block[0] = 0;
  const std::span<uint8_t> encoding = block.last((modulus_bits + 6) / 8);
  const std::span<uint8_t> masked = encoding.first(encoding.size() - digest.size() - 1);
  const std::span<uint8_t> seed = encoding.subspan(masked.size(), hash.size);
  constexpr std::array<uint8_t, 8> kZeros = {};
  hash.of({kZeros, digest, salt}, seed.data());

  // This is MGF1, whose counter never needs more than its last byte here.
  std::array<uint8_t, 4> counter = {};
  for (size_t at = 0; at < masked.size(); at += mask_hash.size, ++counter.back()) {
    std::array<uint8_t, kLongestHash> mask;
    mask_hash.of({seed, counter}, mask.data());
    std::copy_n(mask.begin(), std::min(mask_hash.size, masked.size() - at), &masked[at]);
  }
  const std::span<uint8_t> tail = masked.last(1 + salt.size());
  tail[0] ^= 1;
  for (size_t i = 0; i < salt.size(); ++i) tail[1 + i] ^= salt[i];
  masked[0] &= 0xff >> (8 * encoding.size() - (modulus_bits - 1));
  encoding.back() = 0xbc;
}

}  // namespace gpussl
