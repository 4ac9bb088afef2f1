// Fills a stream with tasks, and plans the copies that bring their data to the device and back.
#pragma once

#include <algorithm>
#include <span>

#include "cuda/device/bulk_device.h"

namespace gpussl::bulk {

struct Places {
  Memory input, output;
};

// Neighbours in pinned memory travel in one copy. Data in ordinary memory is staged here, and data
// on the device stays where it is. The destructor wipes the stream's host memory, so a builder
// lives until its launch is done.
class LaunchBuilder {
 public:
  // With `later`, Add only lists there the copies into the staging memory. The caller makes them
  // before the launch, and wipes staged_bytes() after it.
  explicit LaunchBuilder(StreamMemory& memory, std::vector<Move>* later = nullptr)
      : memory_(memory), later_(later) {}
  LaunchBuilder(const LaunchBuilder&) = delete;
  LaunchBuilder& operator=(const LaunchBuilder&) = delete;
  ~LaunchBuilder();

  // LongestInput is the most that fits an empty stream whatever the operation, in whole SHA-1
  // blocks.
  [[nodiscard]] size_t LongestInput(Places places) const;
  [[nodiscard]] bool HasRoomFor(const Task& task, Places places) const;

  // AddKey returns zeros, to be key number launch().counts.keys - 1. A task that fits must follow.
  KeyMaterial& AddKey() { return memory_.keys[launch_.counts.keys++]; }
  // Add takes a task that points to the caller's memory. Its input and output are apart, or start
  // at the same address.
  void Add(const Task& given, Places places);

  [[nodiscard]] const Launch& launch() const { return launch_; }
  [[nodiscard]] size_t staged_bytes() const { return std::max(staged_in_, staged_out_); }
  // These are for after the launch. The caller copies out what was bound for ordinary memory, and
  // asks StagedOutputOf for no other task.
  [[nodiscard]] const Result& ResultOf(uint32_t task) const { return memory_.results[task]; }
  [[nodiscard]] std::span<const uint8_t> StagedOutputOf(uint32_t task) const {
    return staged_outputs_[task];
  }

 private:
  // Route returns the device's place for `bytes` at `outside`, and adds the move for them.
  uint8_t* Route(uint8_t* outside, size_t bytes, bool inward);

  StreamMemory& memory_;
  std::vector<Move>* const later_;
  Launch launch_;
  size_t staged_in_ = 0;
  size_t staged_out_ = 0;
  std::vector<std::span<const uint8_t>> staged_outputs_;
};

}  // namespace gpussl::bulk
