// From OpenSSL 3.5, an EVP_SKEY works only with ciphers and MACs of the provider that holds it. So
// gpussl must hold them, for its own algorithms, and must offer all the others too.
#pragma once

#include <openssl/core.h>

#include <string_view>
#include <vector>

namespace gpussl {

inline constexpr int kSecretKeyManagement = 15;  // The operation's number.

// These return our version of one of the default provider's tables, or an empty one to leave it
// out.
std::vector<OSSL_DISPATCH> AdaptSecretKeys(std::string_view name, const OSSL_DISPATCH* stock,
                                           void* stock_context);
// `constructor` is the id of the table's newctx.
std::vector<OSSL_DISPATCH> PassThrough(const OSSL_DISPATCH* stock, int constructor);

}  // namespace gpussl
