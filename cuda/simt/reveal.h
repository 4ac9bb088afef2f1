// The one way in which a kernel lets a value that follows from secrets choose a branch or an
// address.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// Reveal returns `word`, which the checks for leaks then take as public. On a GPU it is a
// permutation of bytes that moves none, in a mode that compilers neither use nor remove, so the
// check of the machine code can find it. Each caller says why the value may be known.
GPUSSL_PORTABLE uint32_t Reveal(uint32_t word) {
#ifdef __CUDA_ARCH__
  asm volatile("prmt.b32.f4e %0, %0, 0, 0;" : "+r"(word));
  return word;
#else
  return Declassify(word);
#endif
}

// RevealAddress does the same for a place in global memory, and AtAddress makes a pointer of it.
GPUSSL_PORTABLE uint64_t RevealAddress(uint64_t address) {
  return uint64_t{Reveal(static_cast<uint32_t>(address >> 32))} << 32 |
         Reveal(static_cast<uint32_t>(address));
}

template <typename T>
GPUSSL_DEVICE const T* AtAddress(uint64_t address) {
#ifdef __CUDA_ARCH__
  return static_cast<const T*>(__cvta_global_to_generic(address));
#else
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
#endif
}

}  // namespace gpussl::simt
