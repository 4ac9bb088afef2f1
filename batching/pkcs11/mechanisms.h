// The table of mechanisms, and what their parameters ask of a codec.
#pragma once

#include <optional>
#include <vector>

#include "batching/pkcs11/token_key.h"

namespace gpussl::pkcs11 {

struct Mechanism {
  // Suits goes by the key's kind, and by what its public half restricts it to.
  [[nodiscard]] bool Suits(const TokenKey& key) const;
  [[nodiscard]] CK_MECHANISM_INFO Info() const;

  CK_MECHANISM_TYPE type;
  std::optional<Algorithm> algorithm;  // Of its keys, if it takes any.
  CK_FLAGS functions = CKF_SIGN;
  Codec::Padding padding = Codec::Padding::kNone;
  int hash_nid = NID_undef;  // If the token is to hash.
};

[[nodiscard]] std::span<const Mechanism> Mechanisms();
// MechanismOf throws Refusal if there is none.
[[nodiscard]] const Mechanism& MechanismOf(CK_MECHANISM_TYPE type);

// A mechanism with its parameters, which it has copied.
struct Method {
  // WishFor is of use while this Method stays as it is.
  [[nodiscard]] Codec::Wish WishFor(size_t input_bytes) const;

  Codec::Wish wish;
  uint32_t variant = 0;          // Of the Request.
  std::vector<uint8_t> context;  // Or OAEP's label.
};

// MethodOf throws Refusal unless the key can do that `function`, such as CKF_SIGN, in that way.
[[nodiscard]] Method MethodOf(const CK_MECHANISM& given, CK_FLAGS function, const TokenKey& key);
// DigestOf throws Refusal unless the mechanism only hashes.
[[nodiscard]] const Hash& DigestOf(const CK_MECHANISM& given);

}  // namespace gpussl::pkcs11
