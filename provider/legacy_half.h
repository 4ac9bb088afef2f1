// What a program gets when it asks for a held key as a legacy RSA or EC_KEY.
//
// Programs do not check that conversion for failure, so they get the public half. But OpenSSL asks
// a provider for it just as it asks for an export of the private key, which must fail. The two
// differ only in the function that is to receive the key, and gpussl learns which is the
// conversion's by converting a key of its own.
#pragma once

#include <openssl/core_dispatch.h>

#include "provider/stock_keymgmt.h"

namespace gpussl {

// PrepareLegacyHalves is called when the provider is loaded.
void PrepareLegacyHalves();

// LearnConversion is called for each reference that is loaded. `query` selects our key management.
void LearnConversion(const EVP_PKEY* public_key, OSSL_LIB_CTX* context, const char* query);

// Every export begins with IsConversion, whether its key is held or not.
[[nodiscard]] bool IsConversion(OSSL_CALLBACK* give);

// ConvertPublicHalf does such an export of the default provider's key data. The legacy key refuses
// to sign, to decrypt, and to be written as a private key.
int ConvertPublicHalf(const StockKeymgmt& stock, void* key, OSSL_CALLBACK* give, void* receiver);

}  // namespace gpussl
