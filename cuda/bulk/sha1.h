// SHA-1 and HMAC in one thread's registers.
//
// Secret: keys, states and data. Public: lengths.
#pragma once

#include <cstdint>

#include "cuda/bulk/block.h"
#include "cuda/bulk/task.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

// The words of one block, each as its big-endian bytes give it.
struct Sha1Words {
  uint32_t word[16];
};

GPUSSL_DEVICE Chain Compress(const Chain& state, Sha1Words block) {
  uint32_t* const w = block.word;
  Chain x = state;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int t = 0; t < 80; ++t) {
    if (t >= 16) {
      w[t % 16] =
          simt::RotateRight(w[(t + 13) % 16] ^ w[(t + 8) % 16] ^ w[(t + 2) % 16] ^ w[t % 16], 31);
    }
    const uint32_t b = x.word[1];
    const uint32_t c = x.word[2];
    const uint32_t d = x.word[3];
    const uint32_t mixed = t < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                           : t < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                           : t < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                    : (b ^ c ^ d) + 0xca62c1d6;
    x = {{simt::RotateRight(x.word[0], 27) + mixed + x.word[4] + w[t % 16], x.word[0],
          simt::RotateRight(b, 2), c, d}};
  }
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int i = 0; i < 5; ++i) x.word[i] += state.word[i];
  return x;
}

// The states after the key's two padded blocks.
struct HmacSchedule {
  Chain inner, outer;
};

GPUSSL_DEVICE void ExpandMacKey(const uint32_t* key, HmacSchedule& schedule) {
  GPUSSL_NO_UNROLL
  for (int outer = 0; outer < 2; ++outer) {
    Sha1Words block;
    GPUSSL_UNROLL
    for (int i = 0; i < 16; ++i) {
      block.word[i] = simt::SwapBytes(key[i]) ^ (outer != 0 ? 0x5c5c5c5c : 0x36363636);
    }
    (outer != 0 ? schedule.outer : schedule.inner) =
        Compress({{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}}, block);
  }
}

// An HmacStream takes 16 bytes at a time, so that it can run beside AES. With kHeader, the 13 bytes
// that TLS puts first come before them.
template <bool kHeader>
class HmacStream {
 public:
  // `hashed` counts the bytes in `state`, the key's block among them. `header` is big-endian words,
  // and its first three bytes are not used.
  GPUSSL_DEVICE HmacStream(const Chain& state, uint64_t hashed, const Block& header = {})
      : state_(state), hashed_(hashed), held_(header) {}

  [[nodiscard]] GPUSSL_DEVICE const Chain& state() const { return state_; }

  GPUSSL_DEVICE void Absorb(const Block& bytes) { Push(Aligned(bytes)); }

  // Finish takes the last `count` bytes, fewer than 16 and followed by zeros, and returns the MAC
  // with its bytes in memory's order.
  GPUSSL_DEVICE Chain Finish(Block tail, uint32_t count, const Chain& outer) {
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
    const uint32_t* const inner = state_.word;
    Sha1Words last = {{inner[0], inner[1], inner[2], inner[3], inner[4], 0x80000000}};
    last.word[15] = 8 * (kSha1Block + kSha1Digest);
    Chain mac = Compress(outer, last);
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
    if (hashed_ % kSha1Block == 0) state_ = Compress(state_, block_);
  }

  Chain state_;
  uint64_t hashed_;
  Block held_;
  Sha1Words block_ = {};
};

GPUSSL_DEVICE void StoreMac(const Chain& mac, uint8_t* to) {
  Store(IvOf(mac), to);
  StorePart({{mac.word[4]}}, to + kAesBlock, kSha1Digest - kAesBlock);
}

}  // namespace gpussl::bulk
