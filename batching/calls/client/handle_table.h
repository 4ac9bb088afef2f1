// Which keys a link has loaded, and under which handles.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <optional>

#include "batching/calls/channel/format.h"

namespace gpussl {

// A hash table of keys' ids, in which a key's place is its handle. Entries never move, so any
// thread may call Find and the two methods on refusals. One thread at a time may call the rest.
class HandleTable {
 public:
  [[nodiscard]] std::optional<uint32_t> Find(uint64_t id) const {
    const auto place =
        Probe(id, [id](uint64_t entry) { return entry >> 1 == id || entry == kUnused; });
    return place && entries_[*place] >> 1 == id ? place : std::nullopt;
  }
  [[nodiscard]] std::optional<uint32_t> FreeHandleFor(uint64_t id) const {
    return Probe(id, [](uint64_t entry) { return entry >> 1 == 0; });
  }
  // Set also clears a refusal.
  void Set(uint32_t handle, uint64_t id) { entries_[handle] = id << 1; }
  void Free(uint32_t handle) { entries_[handle] = kFreed; }

  void MarkRefused(uint32_t handle) { entries_[handle % kChannelKeys] |= 1; }
  [[nodiscard]] bool WasRefused(uint32_t handle) const { return (entries_[handle] & 1) != 0; }

 private:
  // Any other entry is an id, above a bit that says whether the device had no room for the key.
  static constexpr uint64_t kUnused = 0, kFreed = 1;

  [[nodiscard]] std::optional<uint32_t> Probe(uint64_t id, const auto& stops_at) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // Spreads consecutive ids evenly.
    const auto first =
        static_cast<uint32_t>(id * kGoldenRatio >> (64 - std::countr_zero(kChannelKeys)));
    for (uint32_t step = 0; step < kChannelKeys; ++step) {
      const uint32_t place = (first + step) % kChannelKeys;
      if (stops_at(entries_[place].load())) return place;
    }
    return std::nullopt;
  }

  std::array<std::atomic<uint64_t>, kChannelKeys> entries_ = {};
};

}  // namespace gpussl
