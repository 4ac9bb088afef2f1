// A SubjectPublicKeyInfo, taken apart whether or not this OpenSSL knows its algorithm.
#pragma once

#include <openssl/types.h>

#include <string>
#include <string_view>

namespace gpussl {

struct PublicParts {
  std::string algorithm;  // An AlgorithmIdentifier, in DER.
  std::string key;
};

// These two throw std::invalid_argument, and may leave OpenSSL's errors.
[[nodiscard]] PublicParts SplitPublicInfo(std::string_view public_info);
// ObjectOf returns the algorithm's identifier in dotted numbers.
[[nodiscard]] std::string ObjectOf(const PublicParts& parts);

[[nodiscard]] std::string JoinPublicInfo(const PublicParts& parts);
// PublicInfoOf throws std::runtime_error if OpenSSL cannot write the key.
[[nodiscard]] std::string PublicInfoOf(const EVP_PKEY* key);

}  // namespace gpussl
