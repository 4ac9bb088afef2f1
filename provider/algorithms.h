// The algorithms that gpussl offers, built at run time from the default provider's.
#pragma once

#include <openssl/core.h>

#include "provider/settings.h"

namespace gpussl {

[[nodiscard]] bool OffersOperation(int operation, Offload offload);

struct Circumstances {
  bool contested = false;
  bool prefers_ecdsa = false;
  bool spares_secure_heap = false;
};

// AlgorithmsFor returns null if the default provider is not as gpussl expects. The tables are the
// same for every library context, and last for the life of the process.
//
// Those that are offloaded have the property gpussl.offload=yes, by which a configuration's
// preference outlasts a program's own query. But it would also outweigh a query that prefers
// another provider, so they lack it if they are `contested`.
[[nodiscard]] const OSSL_ALGORITHM* AlgorithmsFor(int operation, const OSSL_PROVIDER* stock,
                                                  Circumstances circumstances = {});

// Contests returns whether `other` offers any that gpussl offloads. AlgorithmsFor has succeeded.
[[nodiscard]] bool Contests(const OSSL_PROVIDER* other, int operation,
                            const OSSL_PROVIDER* stock) noexcept;

}  // namespace gpussl
