// The OpenSSL that gpussl is running on.
#pragma once

#include <openssl/crypto.h>

#include <utility>

namespace gpussl {

// The default provider's functions change between major versions in ways that no self-test finds.
inline constexpr unsigned kNewestKnownMajor = 4;

inline bool OpenSslIsAtLeast(unsigned major, unsigned minor) {
  return std::pair(OPENSSL_version_major(), OPENSSL_version_minor()) >= std::pair(major, minor);
}

// WhyNotThisVersion returns null if gpussl can serve that major version.
constexpr const char* WhyNotThisVersion(unsigned running, unsigned built_for) {
  if (running > kNewestKnownMajor) {
    return "this major version of OpenSSL is newer than gpussl knows: upgrade gpussl";
  }
  return running == built_for ? nullptr
                              : "gpussl was built for another major version of OpenSSL: rebuild it";
}

}  // namespace gpussl
