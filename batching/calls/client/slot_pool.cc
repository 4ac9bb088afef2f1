#include "batching/calls/client/slot_pool.h"

#include <algorithm>
#include <utility>

#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

uint64_t Successor(uint64_t top, uint32_t slot) { return ((top >> 32) + 1) << 32 | slot; }

}  // namespace

SlotPool::SlotPool(Channel& channel) : channel_(channel) {
  for (uint32_t slot = 0; slot < kChannelSlots; ++slot) {
    below_[slot].store(static_cast<uint16_t>(slot + 1), std::memory_order_relaxed);
  }
  orphans_.reserve(kChannelSlots);  // So that giving a slot up cannot fail.
}

std::optional<uint32_t> SlotPool::Take() {
  if (orphans() != 0) CollectOrphans();
  if (const auto slot = Pop()) return slot;
  for (Hand& hand : hands_) {
    const std::lock_guard lock(hand.mutex);
    if (hand.height != 0) return Surrender(hand);
  }
  return std::nullopt;
}

std::optional<uint32_t> SlotPool::TakeForJob() {
  if (orphans() != 0) CollectOrphans();
  Hand& hand = hands_[ThreadShard()];
  std::unique_lock lock(hand.mutex);
  if (hand.height != 0) {
    ++hand.jobs;
    return hand.slots[--hand.height];
  }
  lock.unlock();
  const std::optional<uint32_t> slot = Take();
  if (!slot) return slot;
  lock.lock();
  ++hand.jobs;
  taken_by_[*slot] = &hand;
  return slot;
}

uint32_t SlotPool::Surrender(Hand& hand) {
  const uint32_t slot = hand.slots[--hand.height];
  taken_by_[slot] = nullptr;
  return slot;
}

std::optional<uint32_t> SlotPool::Pop() {
  uint64_t top = top_.load();
  for (;;) {
    const auto slot = static_cast<uint32_t>(top);
    if (slot == kChannelSlots) return std::nullopt;
    if (top_.compare_exchange_weak(top, Successor(top, below_[slot].load()))) {
      in_use_.fetch_add(1, std::memory_order_relaxed);
      return slot;
    }
  }
}

std::span<uint8_t> SlotPool::InputOf(uint32_t slot, size_t bytes) {
  if (bytes > kSlotBytes && bytes <= kBufferBytes) return BufferOf(slot, bytes);
  channel_.slots[slot].length.store(static_cast<uint32_t>(bytes), std::memory_order_relaxed);
  return channel_.DataOf(slot, bytes);
}

std::span<uint8_t> SlotPool::BufferOf(uint32_t slot, size_t bytes) {
  channel_.slots[slot].length.store(static_cast<uint32_t>(bytes), std::memory_order_relaxed);
  buffered_[slot] = static_cast<uint16_t>(bytes);
  return {channel_.buffers[slot], bytes};
}

// The daemon empties the large buffer.
void SlotPool::WipeData(uint32_t slot) {
  Slot& words = channel_.slots[slot];
  const size_t input = words.length.load(std::memory_order_relaxed);
  const size_t output = std::min<size_t>(std::exchange(words.output_length, 0), kBufferBytes);
  const auto in_slot = [](size_t bytes) { return bytes <= kSlotBytes ? bytes : 0; };
  Wipe(words.bytes, std::max({sizeof(BulkRequest), in_slot(input), in_slot(output)}));
  const size_t in_buffer = std::max<size_t>(buffered_[slot], output - in_slot(output));
  if (in_buffer == 0) return;
  Wipe(channel_.buffers[slot], in_buffer);
  buffered_[slot] = 0;
}

void SlotPool::Free(uint32_t slot) {
  WipeData(slot);
  Hand* const hand = taken_by_[slot];
  if (hand == nullptr) return Push(slot);
  const std::lock_guard lock(hand->mutex);
  hand->slots[hand->height++] = static_cast<uint16_t>(slot);
  const size_t most = std::min<size_t>(--hand->jobs, hand->slots.size() - 1);
  while (hand->height > most) Push(Surrender(*hand));
}

void SlotPool::Push(uint32_t slot) {
  in_use_.fetch_sub(1, std::memory_order_relaxed);
  uint64_t top = top_.load();
  do {
    below_[slot].store(static_cast<uint16_t>(top), std::memory_order_relaxed);
  } while (!top_.compare_exchange_weak(top, Successor(top, slot)));
}

void SlotPool::FreeWhenReturned(uint32_t slot, bool overdue) {
  const std::lock_guard lock(mutex_);
  orphans_.push_back({slot, overdue});
  ++orphan_count_;
  if (overdue) has_overdue_ = true;
}

bool SlotPool::HasOverdue() {
  if (!has_overdue_.load(std::memory_order_relaxed)) return false;
  CollectOrphans();
  return has_overdue_;
}

void SlotPool::CollectOrphans() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  std::erase_if(orphans_, [this](const Orphan& orphan) {
    if (channel_.slots[orphan.slot].state != kReturned) return false;
    Free(orphan.slot);
    return true;
  });
  orphan_count_ = static_cast<uint32_t>(orphans_.size());
  has_overdue_ = std::ranges::any_of(orphans_, &Orphan::overdue);
}

}  // namespace gpussl
