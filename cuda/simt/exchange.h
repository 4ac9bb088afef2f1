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
  constexpr int kWords = sizeof(T) / sizeof(uint32_t);
  uint32_t words[kWords];
  memcpy(words, &value, sizeof(T));
  GPUSSL_UNROLL
  for (int i = 0; i < kWords; ++i) words[i] = __shfl_xor_sync(~0U, words[i], mask);
  memcpy(&value, words, sizeof(T));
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

// LoadColumns fills a right operand of kWords words from shared memory, where word k of lane l is
// at start + 128 k + 4 l. It may read on to the next multiple of four words.
//
// Lanes: every lane of the warp must make this call.
template <int kWords, int kSteps>
GPUSSL_DEVICE void LoadColumns(RightFragment (&right)[kSteps], SharedAddress start, int lane) {
  static_assert(kSteps == (kWords + 1) / 2);
#ifdef __CUDACC__
  GPUSSL_UNROLL
  for (int step = 0; step < kSteps; step += 2) {
    const SharedAddress row = start + 256 * step + 16 * lane;
    if (2 * step + 1 == kWords) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                   : "=r"(right[step].word[0])
                   : "r"(row)
                   : "memory");
    } else {
      static_assert(kWords % 4 != 2);
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(right[step].word[0]), "=r"(right[step].word[1]),
                     "=r"(right[step + 1].word[0]), "=r"(right[step + 1].word[1])
                   : "r"(row)
                   : "memory");
    }
  }
#else
  for (int k = 0; k < kWords; ++k) right[k / 2].word[k % 2] = LoadWord(start + 128 * k + 4 * lane);
#endif
}

// TransposingStore writes one or two words of each lane of a warp, as rows of eight half-words.
// Half e of word k of lane 4 g + t goes to column g of row 8 k + 2 t + e. That is one instruction
// on Hopper, and else one for each half.
template <int kWords>
class TransposingStore {
 public:
  // `row_at` returns the address of a row, which is a multiple of 16.
  template <typename RowAt>
  GPUSSL_DEVICE TransposingStore(int lane, const RowAt& row_at) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    places_[0] = row_at(lane % (8 * kWords));
#else
    GPUSSL_UNROLL
    for (int i = 0; i < 2 * kWords; ++i) {
      places_[i] = row_at(i / 2 * 8 + lane % 4 * 2 + i % 2) + lane / 4 * 2;
    }
#endif
  }

  // Every lane of the warp must make this call, with the same `offset` to add to each address.
  GPUSSL_DEVICE void operator()(int offset, const uint32_t (&words)[kWords]) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if constexpr (kWords == 1) {
      asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};"
                   :
                   : "r"(places_[0] + offset), "r"(words[0])
                   : "memory");
    } else {
      asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                   :
                   : "r"(places_[0] + offset), "r"(words[0]), "r"(words[1])
                   : "memory");
    }
#else
    GPUSSL_UNROLL
    for (int i = 0; i < 2 * kWords; ++i)
      StoreLowHalf(places_[i] + offset, words[i / 2] >> i % 2 * 16);
#endif
  }

 private:
  static_assert(kWords == 1 || kWords == 2);
  SharedAddress places_[2 * kWords] = {};
};

}  // namespace gpussl::simt
