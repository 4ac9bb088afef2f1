// What remains of held keys' first format, which knew only RSA.
//
// A reference of that format is one DER SEQUENCE:
//
//   INTEGER     the version, 1
//   UTF8String  the key's name
//   UTF8String  RSA or RSA-PSS
//   INTEGER     n
//   INTEGER     e
//   INTEGER     the number of primes
//   INTEGER     the bits of the longest
//   and, only for an RSA-PSS key with restrictions,
//   UTF8String  the digest
//   UTF8String  MGF1's digest
//   INTEGER     the least length of the salt
#pragma once

#include <string>
#include <string_view>

namespace gpussl {

struct FirstReference {
  std::string name;
  std::string public_info;
};

// Both throw std::invalid_argument, and may leave OpenSSL's errors.
[[nodiscard]] FirstReference ParseFirstReference(std::string_view der);

// FingerprintedInfo returns the SubjectPublicKeyInfo whose hash names a key. That is the key's own,
// except that an RSA-PSS key goes by the plain RSA key of the same numbers.
[[nodiscard]] std::string FingerprintedInfo(std::string_view public_info);

}  // namespace gpussl
