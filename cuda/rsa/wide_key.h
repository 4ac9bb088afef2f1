// The part of a key's image that only the wide plan reads.
#pragma once

#include "cuda/rsa/layout.h"
#include "cuda/rsa/task.h"

namespace gpussl::rsa {

// PrepareWideKey fills `image.wide`, once PrepareKey has filled the rest and returned `size`.
//
// Secret: as in PrivateKey. No secret chooses a branch, an address or a loop count.
void PrepareWideKey(const PrivateKey& key, int size, KeyImage& image);

}  // namespace gpussl::rsa
