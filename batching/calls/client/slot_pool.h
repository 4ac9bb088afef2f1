// Which of a channel's slots a client may use.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "batching/calls/channel/format.h"
#include "batching/common/system/threads.h"

namespace gpussl {

// The most recently freed slot is taken first, so few pages of the channel are ever touched. Take
// and Free hold no lock, since with many threads to a core its holder would often be preempted.
class SlotPool {
 public:
  // A Lease frees a slot that never goes into the ring.
  class Lease {
   public:
    Lease(SlotPool& pool, uint32_t slot) : pool_(pool), slot_(slot) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { pool_.Free(slot_); }

   private:
    SlotPool& pool_;
    const uint32_t slot_;
  };

  explicit SlotPool(Channel& channel);

  [[nodiscard]] std::optional<uint32_t> Take();
  // TakeForJob prefers a slot that another job of this thread has just freed. Event loops would
  // otherwise spend a twelfth of their time contending for the pool.
  [[nodiscard]] std::optional<uint32_t> TakeForJob();
  // These two set the length of a taken slot's input, and return its place. AES and HMAC always
  // use the buffer.
  [[nodiscard]] std::span<uint8_t> InputOf(uint32_t slot, size_t bytes);
  [[nodiscard]] std::span<uint8_t> BufferOf(uint32_t slot, size_t bytes);
  // WipeData wipes a slot's input and whatever output it has, wherever they lie.
  void WipeData(uint32_t slot);
  // Free wipes a slot that the scheduler has returned, or never had.
  void Free(uint32_t slot);
  // FreeWhenReturned takes a slot that the scheduler still has.
  void FreeWhenReturned(uint32_t slot, bool overdue);

  // HasOverdue returns whether a slot that missed its deadline is still away.
  [[nodiscard]] bool HasOverdue();
  // orphans counts the slots given to FreeWhenReturned that are still away. Most carry keys.
  [[nodiscard]] uint32_t orphans() const { return orphan_count_.load(std::memory_order_relaxed); }
  // in_use includes the slots that busy event loops keep at hand, which at most doubles it.
  [[nodiscard]] uint32_t in_use() const { return in_use_.load(std::memory_order_relaxed); }

 private:
  struct Orphan {
    uint32_t slot;
    bool overdue;
  };

  // The free slots that a group of threads keeps: a stack, never higher than its jobs in flight.
  struct alignas(64) Hand {
    std::mutex mutex;
    uint32_t jobs = 0, height = 0;
    std::array<uint16_t, 256> slots;
  };

  [[nodiscard]] std::optional<uint32_t> Pop();
  void Push(uint32_t slot);
  [[nodiscard]] uint32_t Surrender(Hand& hand);
  void CollectOrphans();

  Channel& channel_;
  // A stack: the top slot in the low half, and in the high half a count of changes, so that a slot
  // that left and came back does not look unchanged.
  alignas(64) std::atomic<uint64_t> top_ = 0;
  std::atomic<uint32_t> in_use_ = 0;
  alignas(64) std::array<std::atomic<uint16_t>, kChannelSlots> below_;
  std::array<uint16_t, kChannelSlots> buffered_ = {};
  // Null unless a hand or one of its jobs has the slot. So a busy loop only reads these arrays.
  std::array<Hand*, kChannelSlots> taken_by_ = {};
  std::array<Hand, kThreadShards> hands_;
  static_assert(kBufferBytes <= UINT16_MAX);

  std::mutex mutex_;
  std::vector<Orphan> orphans_;
  std::atomic<uint32_t> orphan_count_ = 0;
  std::atomic<bool> has_overdue_ = false;
};

}  // namespace gpussl
