// SHA-1 in one thread's registers.
//
// Secret: the state and the block.
#pragma once

#include "cuda/bulk/hmac.h"

namespace gpussl::bulk {

struct Sha1 {
  static constexpr int kWords = 5;

  GPUSSL_DEVICE static HashState Initial() {
    return {{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
  }

  GPUSSL_DEVICE static HashState Compress(const HashState& state, HashBlock block) {
    uint32_t* const w = block.word;
    HashState x = state;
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
};

}  // namespace gpussl::bulk
