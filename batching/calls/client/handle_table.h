// Which keys a link has loaded, and under which handles.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <optional>

#include "batching/calls/channel/format.h"

namespace gpussl {

// A hash table from keys' ids. Entries never move, so any thread may call Find, Set and Clear. One
// thread at a time may call the rest.
class HandleTable {
 public:
  enum Flag : uint64_t {
    kMustLoad = kChannelKeys,      // The key has been refused, or has no grant yet.
    kOnDevice = 2 * kChannelKeys,  // The scheduler has seen the handle.
    kRelayed = 4 * kChannelKeys,   // The daemon can ask a gateway to use the key.
    kNotHere = 8 * kChannelKeys,   // It has no other way.
  };

  struct Binding {
    [[nodiscard]] bool Has(Flag flag) const { return (flags & flag) != 0; }

    uint32_t handle;
    uint64_t flags;
  };

  [[nodiscard]] std::optional<Binding> Find(uint64_t id) const {
    const uint64_t entry = entries_[PlaceOf(id)];
    if (entry >> kIdShift != id) return std::nullopt;
    return Binding{static_cast<uint32_t>(entry % kChannelKeys),
                   entry & (kMustLoad | kOnDevice | kRelayed | kNotHere)};
  }
  void Set(uint64_t id, Flag flag) {
    std::atomic<uint64_t>& entry = entries_[PlaceOf(id)];
    if (entry >> kIdShift == id) entry |= flag;
  }
  void Clear(uint64_t id, Flag flag) {
    std::atomic<uint64_t>& entry = entries_[PlaceOf(id)];
    if (entry >> kIdShift == id) entry &= ~uint64_t{flag};
  }

  // NextHandle is the one that Bind would give a new key. Low ones are reused first, which keeps
  // the scheduler's own table short.
  [[nodiscard]] std::optional<uint32_t> NextHandle() const {
    if (freed_count_ != 0) return freed_[freed_count_ - 1];
    return made_ < kChannelKeys ? std::optional(made_) : std::nullopt;
  }
  // Bind takes a new key, for which there must be a NextHandle.
  void Bind(uint64_t id, Flag flag) {
    const uint32_t handle = freed_count_ != 0 ? freed_[--freed_count_] : made_++;
    entries_[Probe(id, [](uint64_t entry) { return entry >> kIdShift == 0; })] =
        id << kIdShift | flag | handle;
  }
  // Unbind takes a known key.
  void Unbind(uint64_t id) {
    freed_[freed_count_++] = entries_[PlaceOf(id)].exchange(kFreed) % kChannelKeys;
  }

 private:
  // An entry is one of these two, or an id above the flags and a handle.
  static constexpr uint64_t kUnused = 0, kFreed = 1;
  static constexpr int kIdShift = std::bit_width(uint64_t{kNotHere});
  static constexpr uint32_t kPlaces = 2 * kChannelKeys;

  // PlaceOf returns the key's place if it has one, and otherwise some other.
  [[nodiscard]] uint32_t PlaceOf(uint64_t id) const {
    return Probe(id, [id](uint64_t entry) { return entry >> kIdShift == id || entry == kUnused; });
  }
  [[nodiscard]] uint32_t Probe(uint64_t id, const auto& stops_at) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // Spreads consecutive ids evenly.
    auto place = static_cast<uint32_t>(id * kGoldenRatio >> (64 - std::countr_zero(kPlaces)));
    for (uint32_t left = kPlaces; left != 0 && !stops_at(entries_[place].load()); --left) {
      place = (place + 1) % kPlaces;
    }
    return place;
  }

  std::array<std::atomic<uint64_t>, kPlaces> entries_ = {};
  std::array<uint16_t, kChannelKeys> freed_;
  uint32_t freed_count_ = 0, made_ = 0;
};

}  // namespace gpussl
