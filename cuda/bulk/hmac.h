// HMAC in one thread's registers, for any hash with SHA-1's blocks and padding. A hash H has
// H::kWords, H::Initial() and H::Compress(state, block).
//
// Secret: keys, states and data. Public: lengths.
#pragma once

#include <cstdint>

#include "cuda/bulk/block.h"
#include "cuda/bulk/task.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

// The words of one block, each as its big-endian bytes give it.
struct HashBlock {
  uint32_t word[16];
};

// A hash uses the first H::kWords.
struct HashState {
  uint32_t word[8];
};

GPUSSL_DEVICE HashState StateOf(const Task& task) {
  const uint32_t* const head = task.chain.word;
  const uint32_t* const tail = task.tail.word;
  return {{head[0], head[1], head[2], head[3], head[4], tail[0], tail[1], tail[2]}};
}

GPUSSL_DEVICE void KeepState(const HashState& state, Task& task) {
  const uint32_t* const word = state.word;
  task.chain = {{word[0], word[1], word[2], word[3], word[4]}};
  task.tail = {{word[5], word[6], word[7]}};
}

// The states after the key's two padded blocks.
struct HmacSchedule {
  HashState inner, outer;
};

template <typename H>
GPUSSL_DEVICE void ExpandMacKey(const uint32_t* key, HmacSchedule& schedule) {
  GPUSSL_NO_UNROLL
  for (int outer = 0; outer < 2; ++outer) {
    HashBlock block;
    GPUSSL_UNROLL
    for (int i = 0; i < 16; ++i) {
      block.word[i] = simt::SwapBytes(key[i]) ^ (outer != 0 ? 0x5c5c5c5c : 0x36363636);
    }
    (outer != 0 ? schedule.outer : schedule.inner) = H::Compress(H::Initial(), block);
  }
}

// An HmacStream takes 16 bytes at a time, so that it can run beside AES. With kHeader, the 13 bytes
// that TLS puts first come before them.
template <typename H, bool kHeader>
class HmacStream {
 public:
  // `hashed` counts the bytes in `state`, the key's block among them. `header` is big-endian words,
  // and its first three bytes are not used.
  GPUSSL_DEVICE HmacStream(const HashState& state, uint64_t hashed, const Block& header = {})
      : state_(state), hashed_(hashed), held_(header) {}

  [[nodiscard]] GPUSSL_DEVICE const HashState& state() const { return state_; }

  GPUSSL_DEVICE void Absorb(const Block& bytes) { Push(Aligned(bytes)); }

  // Finish takes the last `count` bytes, fewer than 16 and followed by zeros, and returns the MAC
  // with its bytes in memory's order.
  GPUSSL_DEVICE HashState Finish(Block tail, uint32_t count, const HashState& outer) {
    const uint64_t total = hashed_ + (kHeader ? 13 : 0) + count;
    const uint64_t end = ((total + 8) | (kSha1Block - 1)) + 1;
    tail = FillFrom(tail, count, 0x80) ^ FillFrom({}, count + 1, 0x80);
    GPUSSL_NO_UNROLL
    for (; hashed_ != end; tail = {}) {
      Block words = Aligned(tail);
      if (hashed_ + kAesBlock == end) {
        words.word[2] = static_cast<uint32_t>(total >> 29);
        words.word[3] = static_cast<uint32_t>(total << 3);
      }
      Push(words);
    }
    HashBlock last = {};
    GPUSSL_UNROLL
    for (int i = 0; i < H::kWords; ++i) last.word[i] = state_.word[i];
    last.word[H::kWords] = 0x80000000;
    last.word[15] = 8 * (kSha1Block + 4 * H::kWords);
    HashState mac = H::Compress(outer, last);
    GPUSSL_UNROLL
    for (uint32_t& word : mac.word) word = simt::SwapBytes(word);
    return mac;
  }

 private:
  GPUSSL_DEVICE Block Aligned(Block bytes) {
    GPUSSL_UNROLL
    for (uint32_t& word : bytes.word) word = simt::SwapBytes(word);
    if constexpr (kHeader) {
      const Block before = held_;
      held_ = bytes;
      GPUSSL_UNROLL
      for (int i = 0; i < 4; ++i) {
        bytes.word[i] =
            simt::FunnelRight(i < 3 ? before.word[i + 1] : held_.word[0], before.word[i], 8);
      }
    }
    return bytes;
  }

  // The words move down, since a register cannot be chosen by an index.
  GPUSSL_DEVICE void Push(const Block& words) {
    GPUSSL_UNROLL
    for (int i = 0; i < 16; ++i) block_.word[i] = i < 12 ? block_.word[i + 4] : words.word[i % 4];
    hashed_ += kAesBlock;
    if (hashed_ % kSha1Block == 0) state_ = H::Compress(state_, block_);
  }

  HashState state_;
  uint64_t hashed_;
  Block held_;
  HashBlock block_ = {};
};

template <typename H>
GPUSSL_DEVICE void StoreMac(const HashState& mac, uint8_t* to) {
  const uint32_t* const word = mac.word;
  Store({{word[0], word[1], word[2], word[3]}}, to);
  StorePart({{word[4], word[5], word[6], word[7]}}, to + kAesBlock, 4 * H::kWords - kAesBlock);
}

}  // namespace gpussl::bulk
