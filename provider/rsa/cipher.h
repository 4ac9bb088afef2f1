// RSA encryption and decryption. The code is the default provider's, but for the usual forms of
// OAEP decoding. The private operation reaches gpussl through the key.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// AdaptRsaCipher returns our version of one of the default provider's tables, or an empty one for
// an algorithm that is not RSA. It is called once for each algorithm in a process.
std::vector<OSSL_DISPATCH> AdaptRsaCipher(const StockAlgorithm& stock, void* stock_context);
// The code of RSA-KEM is all the default provider's: the private operation comes through the key.
std::vector<OSSL_DISPATCH> AdaptRsaKem(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
