// ML-DSA's kernels, as the shared driver takes them.
#pragma once

#include "batching/schemes/family.h"

namespace gpussl {

// Each set of parameters is a family of one size, so that one that is not used takes no memory.
// `set` is 0, 1 or 2, for ML-DSA-44, -65 and -87. A key is the standard's encoding of it.
[[nodiscard]] const Family& MldsaFamily(int set);

}  // namespace gpussl
