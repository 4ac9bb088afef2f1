// How the threads of chain.h trade the y_i, which become the right operand of a step's product.
// Its eight columns are the four bytes of both numbers, and its rows are the slots.
//
// Secret: the words. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/latency_layout.h"
#include "cuda/simt/exchange.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// Steps take the two buffers in turn, so one barrier for each is enough.
template <typename L>
struct alignas(128) ChainBuffers {
  uint8_t bytes[2][8 * L::kSlots];
};

template <typename L, typename Group>
class ChainExchange {
 public:
  using Columns = simt::RightFragment[L::kSteps];

  GPUSSL_DEVICE ChainExchange(Group& group, ChainBuffers<L>& buffers)
      : ChainExchange(group, simt::AddressInShared(&buffers), group.thread() / simt::kWarp,
                      group.thread() % simt::kWarp) {}

  // Restart begins a run of steps. A barrier must have followed the last Gather.
  GPUSSL_DEVICE void Restart() { turn_ = 0; }

  // Publish stores this thread's y_i. It loads its own warp's, which a step multiplies first, so
  // that the others arrive meanwhile. Four lanes own each word of the tail, and store a byte each.
  //
  // Lanes: every lane of the warp must make this call.
  GPUSSL_DEVICE void Publish(const uint32_t (&y)[L::kOwned], Columns& columns) {
    turn_ ^= kBuffer;
    if constexpr (L::kTail) simt::StoreLowByte(tail_store_ + turn_, y[2] >> tail_shift_);
    store_(turn_, {simt::InterleaveBytes(y[0], y[1], 0), simt::InterleaveBytes(y[0], y[1], 1)});
    group_.WarpBarrier();
    columns[0] = simt::LoadFragment(loads_[0] + turn_);
  }

  // Gather loads the rest. A barrier must have followed Publish.
  GPUSSL_DEVICE void Gather(Columns& columns) const {
    GPUSSL_UNROLL
    for (int k = 1; k < kLatencyWarps; ++k) columns[k] = simt::LoadFragment(loads_[k] + turn_);
    if constexpr (L::kTail) columns[kLatencyWarps].word[0] = simt::LoadWord(tail_load_ + turn_);
  }

 private:
  static constexpr int kShare = 8 * simt::kWarp;  // Bytes of one warp's slots.
  static constexpr int kTailStart = kLatencyWarps * kShare;
  static constexpr int kBuffer = sizeof(ChainBuffers<L>) / 2;

  // Column places a column's 32 bytes in a share, so that no access has a bank conflict.
  GPUSSL_DEVICE static int Column(int number, int byte) {
    return byte / 2 * 128 + (number ^ byte / 2) * 64 + byte % 2 * 32;
  }
  // Row 8 k + 4 n + 2 h + e of the store has byte 2 k + e of number n, for groups h and h + 2.
  GPUSSL_DEVICE static int Row(int row) {
    return Column(row / 4 % 2, row / 8 * 2 + row % 2) + row / 2 % 2 * 16;
  }

  GPUSSL_DEVICE ChainExchange(Group& group, simt::SharedAddress start, int warp, int lane)
      : group_(group), store_(lane, [=](int row) { return start + warp * kShare + Row(row); }) {
    GPUSSL_UNROLL
    for (int k = 0; k < kLatencyWarps; ++k) {
      loads_[k] = start + (warp ^ k) * kShare + Column(lane / 16, lane / 4 % 4) + lane % 4 * 8;
    }
    if constexpr (L::kTail) {
      const int byte = lane / 4 % 2 * 2 + lane % 2;
      tail_shift_ = 8 * byte;
      tail_store_ = start + kTailStart + (lane / 2 % 2 * 4 + byte) * 16 + warp * 4 + lane / 8;
      tail_load_ = start + kTailStart + lane * 4;
    }
  }

  Group& group_;
  const simt::TransposingStore<2> store_;
  simt::SharedAddress loads_[kLatencyWarps] = {};
  simt::SharedAddress tail_store_ = {}, tail_load_ = {};
  int tail_shift_ = 0;
  int turn_ = 0;
};

}  // namespace gpussl::rsa
