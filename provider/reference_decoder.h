// Loads a reference to a held key wherever OpenSSL loads a key file.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "batching/keys/reference.h"
#include "provider/stock_keymgmt.h"

namespace gpussl {

struct Instance;

// What a decoder hands to the key management's load.
struct KeyToLoad {
  const Reference* reference;
  const EVP_PKEY* public_key;  // The default provider's.
  Instance* instance;
};

// PemDecoder turns a reference's PEM into DER, and DerDecoder turns that into a key of one kind.
[[nodiscard]] std::vector<OSSL_DISPATCH> PemDecoder();
[[nodiscard]] std::vector<OSSL_DISPATCH> DerDecoder(const StockKeymgmt& kind);
// Sec1Onlooker decodes nothing. It shows ecdsa_preference.h the keys that DerDecoder does not see.
[[nodiscard]] std::vector<OSSL_DISPATCH> Sec1Onlooker();

// RefuseReference raises the error for a reference that cannot be loaded, and returns false.
bool RefuseReference(const char* why);

}  // namespace gpussl
