// What one signature costs on a core and on a device, for a scheme whose input is a digest.
#pragma once

#include "batching/schemes/scheme.h"

namespace gpussl {

struct SchemeCosts {
  double cpu_seconds, device_seconds;
  double device_rate;  // Of its kernels alone, with every stream in use.
};

// MeasureScheme throws if something fails.
[[nodiscard]] SchemeCosts MeasureScheme(const Scheme& scheme, int device_number);

}  // namespace gpussl
