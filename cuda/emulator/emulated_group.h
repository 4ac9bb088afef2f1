// The portable twin of simt::GpuGroup. Each CUDA thread is a fiber.
//
// A warp's lanes take turns between its collective calls, and a warp runs from one barrier to the
// next before the following warp starts. A kernel that lacks a barrier therefore goes wrong here
// every time, where on a GPU it would be a race.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/emulator/fibers.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl {

// What the threads of one block share.
struct EmulatedBlock {
  // Where a warp's lanes leave their operands. Calls alternate between two, since a lane leaves
  // its next operand before the later lanes have read the last.
  struct Mailbox {
    uint32_t words[simt::kWarp];
    simt::Quad quads[simt::kWarp];
  };

  // Where each lane of a warp has its share of a matrix product.
  struct Fragments {
    simt::SumFragment* sums;
    const simt::LeftFragment* left;
    const simt::RightFragment* right;
  };

  Fibers& fibers;
  int index = 0;
  int threads = 0;
  bool trapped = false;
  uint32_t any = 0;
  Mailbox mailboxes[2] = {};
  Fragments fragments[simt::kWarp] = {};
};

class EmulatedGroup {
 public:
  EmulatedGroup(EmulatedBlock& block, int thread)
      : block_(block), thread_(thread), threads_(block.threads) {}

  [[nodiscard]] int thread() const { return thread_; }
  [[nodiscard]] int block() const { return block_.index; }

  void Barrier() { block_.fibers.Switch(thread_, thread_ + 1 < threads_ ? thread_ + 1 : 0); }

  bool AnyInBlock(bool vote) {
    block_.any = static_cast<uint32_t>(vote) | (thread_ != 0 ? block_.any : 0);
    Barrier();
    const bool any = block_.any != 0;
    Barrier();
    return any;
  }

  // The threads that leave stay in this barrier until the others have ended.
  bool Narrow(int threads) {
    Barrier();
    threads_ = threads;
    return thread_ < threads;
  }

  void WarpBarrier() {
    block_.fibers.Switch(thread_, thread_ - lane() + (lane() + 1) % simt::kWarp);
  }

  uint32_t Ballot(bool vote) {
    const Mailbox& mailbox = Trade(static_cast<uint32_t>(vote));
    uint32_t votes = 0;
    for (int lane = 0; lane < simt::kWarp; ++lane) votes |= mailbox.words[lane] << lane;
    return votes;
  }

  uint32_t Shuffle(uint32_t word, int from_lane) { return Trade(word).words[from_lane]; }

  uint32_t Sum(uint32_t word) {
    uint32_t sum = 0;
    for (const uint32_t each : Trade(word).words) sum += each;
    return sum;
  }

  template <typename T>
  T SwapLanes(T value, int mask) {
    static_assert(sizeof(T) <= sizeof(simt::Quad));
    Mailbox& mailbox = NextMailbox();
    std::memcpy(&mailbox.quads[lane()], &value, sizeof(T));
    WarpBarrier();
    std::memcpy(&value, &mailbox.quads[lane() ^ mask], sizeof(T));
    return value;
  }

  void Mma(simt::SumFragment& c, simt::LeftFragment a, simt::RightFragment b) {
    Product<2, 1>(&c, &a, &b);
  }
  template <int kWords, int kTiles, int kSteps>
  void MmaChain(simt::SumFragment (&sums)[kTiles], const simt::LeftFragment (&left)[kTiles][kSteps],
                const simt::RightFragment (&right)[kSteps]) {
    static_assert(kSteps == (kWords + 1) / 2);
    Product<kWords, kTiles>(sums, left[0], right);
  }

  void Trap() { block_.trapped = true; }

 private:
  using Mailbox = EmulatedBlock::Mailbox;

  [[nodiscard]] int lane() const { return thread_ & (simt::kWarp - 1); }
  Mailbox& NextMailbox() { return block_.mailboxes[turn_ ^= 1]; }

  const Mailbox& Trade(uint32_t word) {
    Mailbox& mailbox = NextMailbox();
    mailbox.words[lane()] = word;
    WarpBarrier();
    return mailbox;
  }

  // The last lane of the warp to arrive multiplies for all of them.
  template <int kWords, int kTiles>
  void Product(simt::SumFragment* c, const simt::LeftFragment* a, const simt::RightFragment* b) {
    block_.fragments[lane()] = {c, a, b};
    if (lane() == simt::kWarp - 1) MultiplyForWarp<kWords>(block_.fragments, kTiles);
    WarpBarrier();
  }

  // Its indices are fixed and it is most of the emulator's work, so the sanitizers leave it alone.
  template <int kWords>
  __attribute__((noinline, no_sanitize("address", "thread", "undefined"))) static void
  MultiplyForWarp(const EmulatedBlock::Fragments* lanes, int tiles) {
    // The bytes of a row or a column change order, but alike in both operands.
    constexpr int kSteps = (kWords + 1) / 2;
    constexpr int kHalf = 8 * kWords;
    uint32_t words[2][4 * kWords];
    alignas(16) uint16_t halves[2][kHalf];
    alignas(16) int16_t left[2][2 * kHalf];
    alignas(16) int16_t right[8][2 * kHalf];
    for (int column = 0; column < 8; ++column) {
      for (int t = 0; t < 4; ++t) {
        __builtin_memcpy(&halves[0][2 * kWords * t], lanes[4 * column + t].right, 4 * kWords);
      }
      for (int k = 0; k < kHalf; ++k) {
        right[column][k] = static_cast<int16_t>(halves[0][k] & 0xff);
        right[column][kHalf + k] = static_cast<int16_t>(halves[0][k] >> 8);
      }
    }
    for (int line = 0; line < 8 * tiles; ++line) {
      const EmulatedBlock::Fragments* const four = lanes + line % 8 * 4;
      for (int t = 0; t < 4; ++t) {
        const simt::LeftFragment* const from = four[t].left + line / 8 * kSteps;
        for (int i = 0; i < 2 * kWords; ++i)
          words[i % 2][kWords * t + i / 2] = from[i / 4].word[i % 4];
      }
      __builtin_memcpy(halves, words, sizeof(words));
      for (int row = 0; row < 2; ++row) {
        for (int k = 0; k < kHalf; ++k) {
          left[row][k] = static_cast<int16_t>(halves[row][k] & 0xff);
          left[row][kHalf + k] = static_cast<int16_t>(halves[row][k] >> 8);
        }
      }
      for (int t = 0; t < 4; ++t) {
        int32_t sums[4] = {};
#pragma GCC unroll 1
        for (int k = 0; k < 2 * kHalf; ++k) {
          sums[0] += left[0][k] * right[2 * t][k];
          sums[1] += left[0][k] * right[2 * t + 1][k];
          sums[2] += left[1][k] * right[2 * t][k];
          sums[3] += left[1][k] * right[2 * t + 1][k];
        }
        for (int i = 0; i < 4; ++i)
          four[t].sums[line / 8].word[i] += static_cast<uint32_t>(sums[i]);
      }
    }
  }

  EmulatedBlock& block_;
  const int thread_;
  int threads_;
  int turn_ = 0;
};

}  // namespace gpussl
