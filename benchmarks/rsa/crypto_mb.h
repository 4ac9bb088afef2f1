// Intel's crypto_mb as a peer: eight private operations at a time, with no padding, blinding or
// check.
#pragma once

#include <optional>

#include "batching/common/system/clock.h"
#include "tests/support/keys.h"

namespace gpussl::test {

// CryptoMbRate is in operations a second. It returns nothing unless the loader finds the library
// and the library takes this CPU.
std::optional<double> CryptoMbRate(const RawKey& key, int threads, Duration window);

}  // namespace gpussl::test
