// Keys of every kind, and what tests do with any of them.
#pragma once

#include <string>
#include <vector>

#include "tests/support/evp.h"

namespace gpussl::test {

// KeyKinds lists those that the running OpenSSL has: RSA, RSA_PSS, P_256, ED25519, ML_DSA_44...
std::vector<std::string> KeyKinds();
// NewKey takes one of those, or any other type or curve that is written likewise.
PkeyPtr NewKey(const Context& context, std::string kind);

// TakeErrors empties OpenSSL's queue, and returns each entry's own text.
std::string TakeErrors();
// Encode returns the errors if it fails.
std::string Encode(const EVP_PKEY* key, int selection, const char* form, const char* structure);
// Decode returns null if it fails. `type`, `form` and `structure` may be null.
PkeyPtr Decode(const Context& context, const std::string& bytes, const char* form = nullptr,
               const char* structure = nullptr, const char* type = nullptr);

// SignWhole and VerifiesWhole take the message in one piece, and the key's usual digest if any.
Observed SignWhole(const Party& party, const Bytes& message, const OSSL_PARAM* params = nullptr);
bool VerifiesWhole(const Party& party, const Bytes& message, const Bytes& signature,
                   const OSSL_PARAM* params = nullptr);

// Handshake joins two ends in memory. Each proves that it has the key, of which `signer` makes the
// certificate. It returns the errors, if there are any.
struct Handshaking {
  int version;
  const char* groups;
};
std::string Handshake(const Party& client, const Party& server, const Party& signer,
                      const Handshaking& how);

}  // namespace gpussl::test
