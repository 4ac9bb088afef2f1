// Signatures with wrapped keys. The default provider does all but a held key's signing.
#pragma once

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// OpenSSL usually tries the preferred provider's signature, and then that of the key's own. So
// gpussl need not be preferred, and ordinary keys never come to it. But from OpenSSL 3.4 a program
// may fetch a signature by name, and then there is no second try.
//
// These two Adapters share the algorithms between them: those that should be preferred for that
// reason, and the rest. Each ordinary key that a preferred one uses is copied once.
std::vector<OSSL_DISPATCH> AdaptNamedSignature(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptOtherSignature(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
