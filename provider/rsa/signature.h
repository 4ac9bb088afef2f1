// RSA signatures. All their code is the default provider's: the private operation reaches gpussl
// through the key.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// AdaptRsaSignature returns our version of one of the default provider's tables, or an empty one
// for an algorithm that is not RSA. It is called once for each algorithm in a process.
std::vector<OSSL_DISPATCH> AdaptRsaSignature(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
