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
    alignas(64) int16_t left[16][32];
    int16_t right[8][32];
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
  EmulatedGroup(EmulatedBlock& block, int thread) : block_(block), thread_(thread) {}

  [[nodiscard]] int thread() const { return thread_; }
  [[nodiscard]] int block() const { return block_.index; }

  void Barrier() { block_.fibers.Switch(thread_, thread_ + 1 < block_.threads ? thread_ + 1 : 0); }

  bool AnyInBlock(bool vote) {
    block_.any = static_cast<uint32_t>(vote) | (thread_ != 0 ? block_.any : 0);
    Barrier();
    const bool any = block_.any != 0;
    Barrier();
    return any;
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

  void Mma(simt::SumFragment& c, simt::LeftFragment a, simt::RightFragment b) {
    Product<2>(c, a, b);
  }
  void HalfMma(simt::SumFragment& c, simt::LeftFragment a, simt::RightFragment b) {
    Product<1>(c, a, b);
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

  // Product follows PTX's layout: lane 4 g + t brings bytes 4 t to 4 t + 3 of each 16 of rows g and
  // g + 8 and of column g, and receives columns 2 t and 2 t + 1 of those rows. Its indices are
  // fixed and it is most of the emulator's work, so the sanitizers leave it alone.
  template <int kWords>
  __attribute__((noinline, no_sanitize("address", "thread", "undefined"))) void Product(
      simt::SumFragment& c, simt::LeftFragment a, simt::RightFragment b) {
    constexpr uint32_t kEvenBytes = 0x00ff00ff;
    Mailbox& mailbox = block_.mailboxes[turn_ ^= 1];
    const int g = thread_ >> 2 & 7;
    const int t = thread_ & 3;
    for (int i = 0; i < kWords; ++i) {
      const uint32_t words[] = {a.word[2 * i], a.word[2 * i + 1], b.word[i]};
      int16_t* const lines[] = {mailbox.left[g], mailbox.left[g + 8], mailbox.right[g]};
      for (int j = 0; j < 3; ++j) {
        // The bytes change order, but alike in both operands.
        const uint64_t wide = (words[j] & kEvenBytes) | uint64_t{words[j] >> 8 & kEvenBytes} << 32;
        __builtin_memcpy(&lines[j][16 * i + 4 * t], &wide, sizeof(wide));
      }
    }
    WarpBarrier();
    int32_t sums[4] = {};
#pragma GCC unroll 1
    for (int k = 0; k < 16 * kWords; ++k) {
      sums[0] += mailbox.left[g][k] * mailbox.right[2 * t][k];
      sums[1] += mailbox.left[g][k] * mailbox.right[2 * t + 1][k];
      sums[2] += mailbox.left[g + 8][k] * mailbox.right[2 * t][k];
      sums[3] += mailbox.left[g + 8][k] * mailbox.right[2 * t + 1][k];
    }
    for (int i = 0; i < 4; ++i) c.word[i] += static_cast<uint32_t>(sums[i]);
  }

  EmulatedBlock& block_;
  const int thread_;
  int turn_ = 0;
};

}  // namespace gpussl
