// Reading a scheduler's Board.
#pragma once

#include <cstring>
#include <string>

#include "batching/calls/channel/format.h"
#include "batching/common/system/futex.h"

namespace gpussl {

// AwaitStart sleeps while the device is starting, until `deadline` at most.
inline DeviceState AwaitStart(const Board& board, Time deadline, Sharing sharing) {
  while (board.state == DeviceState::kStarting && Clock::now() < deadline) {
    FutexWait(board.state, DeviceState::kStarting, deadline, sharing);
  }
  return board.state;
}

inline void WakeEmbeddedScheduler(const Board& board) {
  if (board.sleeping.exchange(0) != 0) FutexWakeAll(board.sleeping, Sharing::kThisProcess);
}

// SlowestLatency is that of the largest key on the idle device, which must have started.
inline Duration SlowestLatency(const Board& board) {
  return Duration(board.latency_ns[rsa::kSizes - 1].load(std::memory_order_relaxed));
}

template <size_t kSize>
std::string TextOf(const char (&field)[kSize]) {
  return {field, strnlen(field, kSize)};
}

constexpr const char* NameOf(DeviceState state) {
  switch (state) {
    case DeviceState::kStarting:
      return "starting";
    case DeviceState::kReady:
      return "ready";
    case DeviceState::kUnavailable:
      return "unavailable";
    case DeviceState::kFailed:
      return "failed";
    default:
      return "stopped";
  }
}

}  // namespace gpussl
