// ECDSA's kernels, for the driver that families share.
#pragma once

#include "batching/schemes/family.h"

namespace gpussl {

// Its plans are for latency and then for throughput, and its faults are those of ec::Fault.
[[nodiscard]] const Family& EcdsaFamily();

}  // namespace gpussl
