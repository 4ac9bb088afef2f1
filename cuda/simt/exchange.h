// The quickest ways for a block's threads to trade words, for loops in which each cycle counts.
//
// Secret: the words. Public: the addresses and the masks.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/simt/intrinsics.h"

namespace gpussl::simt {

// SwapLanes returns the `value` of the lane whose number differs from this one's in the bits of
// `mask`. Every lane of the warp must make this call.
template <typename Group, typename T>
GPUSSL_DEVICE T SwapLanes([[maybe_unused]] Group& group, T value, int mask) {
#ifdef __CUDACC__
  static_assert(sizeof(T) % sizeof(uint32_t) == 0);
  auto* const words = reinterpret_cast<uint32_t*>(&value);
  GPUSSL_UNROLL
  for (size_t i = 0; i < sizeof(T) / sizeof(uint32_t); ++i) {
    words[i] = __shfl_xor_sync(~0U, words[i], mask);
  }
  return value;
#else
  return group.SwapLanes(value, mask);
#endif
}

// InterleaveBytes returns bytes 2 * half and 2 * half + 1 of x, each followed by the same of y.
GPUSSL_DEVICE uint32_t InterleaveBytes(uint32_t x, uint32_t y, int half) {
#ifdef __CUDACC__
  return __byte_perm(x, y, half != 0 ? 0x7362 : 0x5140);
#else
  x >>= 16 * half;
  y >>= 16 * half;
  return (x & 0xff) | (y & 0xff) << 8 | (x & 0xff00) << 8 | (y & 0xff00) << 16;
#endif
}

// A place in shared memory. The compiler keeps accesses through one in the order of the source.
#ifdef __CUDACC__

using SharedAddress = uint32_t;

GPUSSL_DEVICE SharedAddress AddressInShared(void* object) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(object));
}
GPUSSL_DEVICE void StoreLowByte(SharedAddress to, uint32_t word) {
  asm volatile("st.shared.u8 [%0], %1;" : : "r"(to), "r"(word) : "memory");
}
GPUSSL_DEVICE void StoreLowHalf(SharedAddress to, uint32_t word) {
  asm volatile("st.shared.u16 [%0], %1;" : : "r"(to), "r"(word) : "memory");
}
GPUSSL_DEVICE uint32_t LoadWord(SharedAddress from) {
  uint32_t word;
  asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
}
GPUSSL_DEVICE RightFragment LoadFragment(SharedAddress from) {
  RightFragment fragment;
  asm volatile("ld.volatile.shared.v2.u32 {%0, %1}, [%2];"
               : "=r"(fragment.word[0]), "=r"(fragment.word[1])
               : "r"(from)
               : "memory");
  return fragment;
}

#else

using SharedAddress = uint8_t*;

inline SharedAddress AddressInShared(void* object) { return static_cast<SharedAddress>(object); }
inline void StoreLowByte(SharedAddress to, uint32_t word) { *to = static_cast<uint8_t>(word); }
inline void StoreLowHalf(SharedAddress to, uint32_t word) {
  const auto half = static_cast<uint16_t>(word);
  std::memcpy(to, &half, sizeof(half));
}
inline uint32_t LoadWord(SharedAddress from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}
inline RightFragment LoadFragment(SharedAddress from) {
  RightFragment fragment = {};
  std::memcpy(&fragment, from, sizeof(fragment));
  return fragment;
}

#endif

// TransposingStore writes a warp's words as 16 rows of eight half-words. Half e of word k of lane
// 4 g + t goes to column g of row 8 k + 2 t + e. That is one instruction on Hopper, and else four.
class TransposingStore {
 public:
  // `row_at` returns the address of a row, which is a multiple of 16.
  template <typename RowAt>
  GPUSSL_DEVICE TransposingStore(int lane, const RowAt& row_at) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    places_[0] = row_at(lane % 16);
#else
    GPUSSL_UNROLL
    for (int i = 0; i < 4; ++i) {
      places_[i] = row_at(i / 2 * 8 + lane % 4 * 2 + i % 2) + lane / 4 * 2;
    }
#endif
  }

  // Every lane of the warp must make this call, with the same `offset` to add to each address.
  GPUSSL_DEVICE void operator()(int offset, uint32_t first, uint32_t second) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                 :
                 : "r"(places_[0] + offset), "r"(first), "r"(second)
                 : "memory");
#else
    GPUSSL_UNROLL
    for (int i = 0; i < 4; ++i) {
      StoreLowHalf(places_[i] + offset, (i < 2 ? first : second) >> i % 2 * 16);
    }
#endif
  }

 private:
  SharedAddress places_[4] = {};
};

}  // namespace gpussl::simt
