// A key as it lies in the daemon's folder: two lines, and then the key in PKCS#8.
//
//   gpussl held key 1
//   allow 33 1001
//   -----BEGIN PRIVATE KEY-----
//
// OpenSSL skips the lines before a PEM block, so the file is also an ordinary key file.
#pragma once

#include <openssl/rsa.h>
#include <sys/types.h>

#include <span>
#include <string_view>
#include <vector>

#include "batching/common/system/ossl_ptr.h"
#include "cuda/base/wiped.h"

namespace gpussl {

using RsaPtr = OsslPtr<RSA, RSA_free>;

struct StoredKey {
  // Open makes a new object each time. It throws std::invalid_argument unless the key is whole.
  [[nodiscard]] RsaPtr Open() const;

  std::vector<uid_t> allowed;
  WipedBytes der;  // An RSAPrivateKey of PKCS#1.
};

// ParseStoredKey throws std::invalid_argument with the cause.
[[nodiscard]] StoredKey ParseStoredKey(std::span<const uint8_t> file);
[[nodiscard]] WipedBytes FormatStoredKey(const EVP_PKEY* key, std::span<const uid_t> allowed);

}  // namespace gpussl
