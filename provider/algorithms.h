// The algorithms that gpussl offers, built at run time from the default provider's.
#pragma once

#include <openssl/core.h>

namespace gpussl {

[[nodiscard]] bool OffersOperation(int operation);

// AlgorithmsFor returns null if the default provider is not as gpussl expects. The tables are the
// same for every library context, and last for the life of the process.
[[nodiscard]] const OSSL_ALGORITHM* AlgorithmsFor(int operation, const OSSL_PROVIDER* stock);

}  // namespace gpussl
