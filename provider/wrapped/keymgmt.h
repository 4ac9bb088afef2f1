// The management of wrapped keys: the default provider's, for each type in the table of schemes.
#pragma once

#include <vector>

#include "batching/schemes/scheme.h"
#include "provider/adapter.h"

namespace gpussl {

// WrappedSchemeOf takes the first name of a type of key. It returns the first scheme of that type,
// or null unless its keys are wrapped.
[[nodiscard]] const Scheme* WrappedSchemeOf(std::string_view type);
// HasBeenWrapped says whether the process has ever made a wrapped key of that type.
[[nodiscard]] bool HasBeenWrapped(std::string_view type);

// These are Adapters.
std::vector<OSSL_DISPATCH> AdaptWrappedKeymgmt(const StockAlgorithm& algorithm,
                                               void* stock_context);
std::vector<OSSL_DISPATCH> AdaptWrappedEncoder(const StockAlgorithm& stock, void* stock_context);

}  // namespace gpussl
