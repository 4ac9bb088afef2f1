// The dispatch tables of ciphers and MACs.
#pragma once

#include <openssl/core.h>

#include <string_view>
#include <vector>

namespace gpussl {

// These return our version of one of the default provider's tables, or an empty one to leave it
// out. They are called once for each algorithm in a process.
std::vector<OSSL_DISPATCH> AdaptCipher(std::string_view name, const OSSL_DISPATCH* stock,
                                       void* stock_context);
std::vector<OSSL_DISPATCH> AdaptMac(std::string_view name, const OSSL_DISPATCH* stock,
                                    void* stock_context);

}  // namespace gpussl
