// RSA and RSA-PSS key management: the default provider's, with each new key hooked.
#pragma once

#include <openssl/core.h>

#include <vector>

#include "provider/adapter.h"

namespace gpussl {

// These are Adapters. The first is also empty if this OpenSSL's keys are not what gpussl can hook.
std::vector<OSSL_DISPATCH> AdaptRsaKeymgmt(const StockAlgorithm& algorithm, void* stock_context);
std::vector<OSSL_DISPATCH> AdaptRsaEncoder(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
