// What a launch of AES or HMAC leaves on the device.
#pragma once

#include <array>

#include "cuda/bulk/workspace.h"
#include "cuda/device/bulk_device.h"

namespace gpussl::bulk {

// SecretsOf returns, as the destinations of moves, the device memory that a launch must wipe.
inline std::array<Move, 5> SecretsOf(const Lane& lane, const Workspace& work,
                                     const Launch& launch) {
  const auto used = [](auto* start, size_t count) {
    return Move{nullptr, reinterpret_cast<uint8_t*>(start), count * sizeof(*start)};
  };
  return {used(lane.input.data(), launch.input_bytes),
          used(lane.output.data(), launch.output_bytes), used(work.tasks, launch.counts.tasks),
          used(work.keys, launch.counts.keys), used(work.schedules, launch.counts.keys)};
}

}  // namespace gpussl::bulk
