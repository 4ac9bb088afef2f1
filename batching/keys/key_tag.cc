#include "batching/keys/key_tag.h"

#include <openssl/sha.h>
#include <openssl/x509.h>

#include <algorithm>

#include "batching/common/system/text.h"
#include "batching/keys/der_sequence.h"

namespace gpussl {
namespace {

bool IsLetterOrDigit(char c) {
  return (FoldLetter(c) >= 'a' && FoldLetter(c) <= 'z') || (c >= '0' && c <= '9');
}

// Unlike EVP's, these functions need no provider, and so cannot lead back into a decoder.
Fingerprint FingerprintOf(const BIGNUM* n, const BIGNUM* e) {
  DerSequence numbers;
  numbers.Add(n);
  numbers.Add(e);
  const std::string inner = numbers.Der();
  const OsslPtr<X509_PUBKEY, X509_PUBKEY_free> info(X509_PUBKEY_new());
  auto* const copy = static_cast<uint8_t*>(OPENSSL_memdup(inner.data(), inner.size()));
  if (!info || copy == nullptr ||
      X509_PUBKEY_set0_param(info.get(), OBJ_nid2obj(NID_rsaEncryption), V_ASN1_NULL, nullptr, copy,
                             static_cast<int>(inner.size())) != 1) {
    OPENSSL_free(copy);
    throw std::bad_alloc();
  }
  uint8_t* der = nullptr;
  const int size = i2d_X509_PUBKEY(info.get(), &der);
  if (size <= 0) throw std::bad_alloc();
  Fingerprint digest = {};
  SHA256_CTX hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, der, size);
  SHA256_Final(digest.data(), &hash);
  OPENSSL_free(der);
  return digest;
}

}  // namespace

bool IsKeyName(std::string_view name) {
  const auto is_plain = [](char c) {
    return IsLetterOrDigit(c) || c == '.' || c == '-' || c == '_';
  };
  return !name.empty() && name.size() <= kLongestKeyName && IsLetterOrDigit(name[0]) &&
         std::ranges::all_of(name, is_plain);
}

KeyTag TagOf(std::string_view name, const BIGNUM* n, const BIGNUM* e) {
  KeyTag tag = {.fingerprint = FingerprintOf(n, e)};
  name.copy(tag.text, sizeof(tag.text));
  return tag;
}

std::string InHex(const Fingerprint& fingerprint) {
  std::string text;
  for (const uint8_t byte : fingerprint) {
    for (const int half : {byte >> 4, byte & 15}) text += "0123456789abcdef"[half];
  }
  return text;
}

}  // namespace gpussl
