// Signatures with wrapped keys. The default provider does all but the signing that goes to the
// daemon or to a device.
#pragma once

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// OpenSSL usually tries the preferred provider's signature, and then that of the key's own. So a
// held key would come to gpussl anyway, but an ordinary key with kernels only if gpussl is
// preferred. And from OpenSSL 3.4 a program may fetch a signature by name, and then there is no
// second try.
//
// These Adapters share the algorithms between them: those that are always preferred for one of
// those reasons, those of them whose keys take tens of kilobytes, plain ECDSA, and the rest. Each
// ordinary key that a preferred one uses is copied once.
std::vector<OSSL_DISPATCH> AdaptNamedSignature(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptLargeKeySignature(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptCurveSignature(const StockAlgorithm& stock, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptOtherSignature(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
