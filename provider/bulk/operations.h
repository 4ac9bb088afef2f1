// The dispatch tables of ciphers and MACs.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// These return our version of one of the default provider's tables, or an empty one to leave it
// out. They are called once for each algorithm in a process.
std::vector<OSSL_DISPATCH> AdaptCipher(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptMac(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
