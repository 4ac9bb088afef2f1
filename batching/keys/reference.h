// A reference stands in a key file's place for a key that the daemon holds. It has no secret.
//
// It is a PEM block with this label, around one DER SEQUENCE:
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

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/key_tag.h"

namespace gpussl {

inline constexpr const char* kReferenceLabel = "GPUSSL KEY REFERENCE";
inline constexpr size_t kLargestReference = 8192;  // In DER.

struct Reference {
  struct Restrictions {
    std::string digest, mask_digest;
    int salt_length = 0;
  };

  std::string name;
  bool is_pss = false;
  BignumPtr n, e;
  // These two tell a caller which kernel would serve, and so how long it would take.
  int primes = 2;
  int prime_bits = 0;
  std::optional<Restrictions> restrictions;
};

// ReadReferenceBlock reads through one PEM block of any label, from lines that keep their ends and
// are empty past the last. It returns the DER if that is a reference, and allocates nothing if not.
// It throws std::invalid_argument.
[[nodiscard]] std::optional<std::string> ReadReferenceBlock(
    const std::function<std::string_view()>& next_line);

// ParseReference throws std::invalid_argument with the cause, and may leave OpenSSL's errors.
[[nodiscard]] Reference ParseReference(std::string_view der);
[[nodiscard]] std::string ReferenceInDer(const Reference& reference);
[[nodiscard]] std::string ReferenceInPem(const Reference& reference);

}  // namespace gpussl
