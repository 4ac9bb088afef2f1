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
void SignatureDigest::EncodePss(std::span<const uint8_t> digest, std::span<const uint8_t> salt,
                                int modulus_bits, std::span<uint8_t> block) const {
  std::vector<uint8_t> salted(8 + digest.size() + salt.size());
  std::ranges::copy(salt, std::ranges::copy(digest, salted.begin() + 8).out);

  // The encoding has one bit less than the modulus: a masked 00..01 and salt, their hash, and BC.
  block[0] = 0;
  const std::span<uint8_t> encoding = block.last((modulus_bits + 6) / 8);
  const std::span<uint8_t> masked = encoding.first(encoding.size() - digest.size() - 1);
  uint8_t* const hash = masked.data() + masked.size();
  if (EVP_Digest(salted.data(), salted.size(), hash, nullptr, method.get(), nullptr) != 1 ||
      PKCS1_MGF1(masked.data(), std::ssize(masked), hash, std::ssize(digest), method.get()) != 0) {
    throw std::bad_alloc();
  }
  const std::span<uint8_t> tail = masked.last(1 + salt.size());
  tail[0] ^= 1;
  for (size_t i = 0; i < salt.size(); ++i) tail[1 + i] ^= salt[i];
  masked[0] &= 0xff >> (8 * encoding.size() - (modulus_bits - 1));
  encoding.back() = 0xbc;
}

}  // namespace gpussl
