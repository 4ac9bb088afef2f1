// From OpenSSL 3.5, an EVP_SKEY works only with ciphers and MACs of the provider that holds it. So
// gpussl must hold them, for its own algorithms, and must offer all the others too. From 3.6 a
// derived key belongs to the provider that derived it, so gpussl must offer the KDFs as well.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "provider/adapter.h"
#include "provider/settings.h"

namespace gpussl {

inline constexpr int kSecretKeyManagement = 15;  // The operation's number.

// TakesSecretKeys says whether gpussl offers any algorithm that uses or makes a symmetric key.
//
// From OpenSSL 3.6 a key exchange can make an EVP_SKEY too. To pass key exchanges through would
// copy both keys of every handshake, so that key is the default provider's, and none of our ciphers
// could use it. Offloading a cipher seldom gains, so there it is only for whoever insists.
[[nodiscard]] bool TakesSecretKeys(Offload offload);

// These return our version of one of the default provider's tables, or an empty one to leave it
// out.
std::vector<OSSL_DISPATCH> AdaptSecretKeys(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptKdf(const StockAlgorithm& stock, void* stock_context);
// `constructor` is the id of the table's newctx.
std::vector<OSSL_DISPATCH> PassThrough(const OSSL_DISPATCH* stock, int constructor);

}  // namespace gpussl
