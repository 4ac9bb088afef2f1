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
  static constexpr int kMostTiles = 2;
  static constexpr int kMostDepth = 144;

  // Where a warp's lanes leave their operands. Calls alternate between two, since a lane leaves
  // its next operand before the later lanes have read the last.
  struct Mailbox {
    uint32_t words[simt::kWarp];
    alignas(64) int16_t left[kMostTiles * 16 * kMostDepth];
    int16_t right[8 * kMostDepth];
  };

  Fibers& fibers;
  int index = 0;
  int threads = 0;
  bool trapped = false;
  uint32_t any = 0;
  Mailbox mailboxes[2] = {};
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

  // Product's indices are fixed and it is most of the emulator's work, so the sanitizers leave it
  // alone.
  template <int kWords, int kTiles>
  __attribute__((noinline, no_sanitize("address", "thread", "undefined"))) void Product(
      simt::SumFragment* c, const simt::LeftFragment* a, const simt::RightFragment* b) {
    constexpr int kDepth = 16 * kWords;
    static_assert(kTiles <= EmulatedBlock::kMostTiles && kDepth <= EmulatedBlock::kMostDepth);
    constexpr uint32_t kEvenBytes = 0x00ff00ff;
    Mailbox& mailbox = block_.mailboxes[turn_ ^= 1];
    auto* const left = reinterpret_cast<int16_t(*)[kDepth]>(mailbox.left);
    auto* const right = reinterpret_cast<int16_t(*)[kDepth]>(mailbox.right);
    const int g = thread_ >> 2 & 7;
    const int t = thread_ & 3;
    for (int line = 0; line <= 2 * kTiles; ++line) {
      int16_t* const to = line < 2 * kTiles ? left[8 * line + g] : right[g];
      for (int i = 0; i < kWords; ++i) {
        const uint32_t word =
            line < 2 * kTiles ? a[line / 2 * ((kWords + 1) / 2) + i / 2].word[i % 2 * 2 + line % 2]
                              : b[i / 2].word[i % 2];
        // The bytes change order, but alike in both operands.
        const uint64_t wide = (word & kEvenBytes) | uint64_t{word >> 8 & kEvenBytes} << 32;
        __builtin_memcpy(&to[16 * i + 4 * t], &wide, sizeof(wide));
      }
    }
    WarpBarrier();
    for (int tile = 0; tile < kTiles; ++tile) {
      int32_t sums[4] = {};
#pragma GCC unroll 1
      for (int k = 0; k < kDepth; ++k) {
        sums[0] += left[16 * tile + g][k] * right[2 * t][k];
        sums[1] += left[16 * tile + g][k] * right[2 * t + 1][k];
        sums[2] += left[16 * tile + g + 8][k] * right[2 * t][k];
        sums[3] += left[16 * tile + g + 8][k] * right[2 * t + 1][k];
      }
      for (int i = 0; i < 4; ++i) c[tile].word[i] += static_cast<uint32_t>(sums[i]);
    }
  }

  EmulatedBlock& block_;
  const int thread_;
  int threads_;
  int turn_ = 0;
};

}  // namespace gpussl
