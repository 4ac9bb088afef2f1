// Wiping of secrets in shared memory.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// WipeShared waits until the block is done with `memory`. All its `threads` must make this call.
template <typename Group, typename Memory>
GPUSSL_DEVICE void WipeShared(Group& group, Memory& memory, int threads) {
  group.Barrier();
  auto* const words = reinterpret_cast<volatile uint32_t*>(&memory);
  constexpr int kWords = sizeof(Memory) / 4;
  for (int i = group.thread(); i < kWords; i += threads) words[i] = 0;
}

}  // namespace gpussl::simt
