// What a scheduler and its clients tell each other, to choose where calls run. It lies in shared
// memory, and zeros are its initial state. A change to anything here, or to a struct that it
// embeds, needs a new kAdviceVersion. A client of another version gets no device, and keeps its
// held keys.
#pragma once

#include <sched.h>

#include <cstring>
#include <string>

#include "batching/calls/channel/format.h"
#include "batching/common/stats/counters.h"
#include "batching/common/system/futex.h"
#include "batching/common/tuning/tuning.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// A new algorithm's counters change it by themselves.
inline constexpr uint32_t kAdviceVersion = 2 << 8 | kAlgorithmNames.size();

static_assert(kLongestInput <= kLargeBufferBytes && kLongestOutput <= kBufferBytes);

enum class DeviceState : uint32_t { kStarting, kReady, kUnavailable, kFailed, kStopped };

// The scheduler writes its Board and all its clients read it.
struct Board {
  // A futex. The fields down to `problem` are written before it moves on, and then stay.
  std::atomic<DeviceState> state;
  // Schedulers that this device had before. No caller waits for a retry.
  std::atomic<uint32_t> retries;
  uint32_t width;          // DeviceInfo::width.
  int64_t kib_latency_ns;  // BulkDevice::kib_latency.
  char name[96];
  cpu_set_t near_cores;
  BulkTuning aes, hmac;
  char tuning_source[384];
  char problem[256];  // Why the state is kUnavailable or kFailed.

  // Futexes. A family is kStarting until a client has asked for it and the start is over.
  std::atomic<DeviceState> family_state[kMostKernelFamilies];
  std::atomic<uint32_t> lowest_batch[kMostSchemes];  // SigningKernel::LowestBatch.

  // Of one operation on the idle device, by scheme, or 0 while the device has no kernel for it.
  // They are set before their family's state moves on, and then follow real launches.
  alignas(64) std::atomic<int64_t> slowest_ns;
  std::atomic<int64_t> latency_ns[kMostSchemes];

  // Only the daemon writes these, several times a second.
  alignas(64) std::atomic<int64_t> heartbeat_ns;
  std::atomic<uint32_t> host_load_is_high;
  // While the clients' cores are short of time, how many threads share how many cores. Else 0.
  std::atomic<uint32_t> contending_callers, contended_cores;
  std::atomic<uint32_t> cores_are_full;  // The scheduler's time is then taken from the callers.

  // While this is set, a client rings its doorbell after adding to its ring. An embedded scheduler
  // has no doorbells, and sleeps on this futex.
  alignas(64) mutable std::atomic<uint32_t> sleeping;
  std::atomic<uint32_t> backlog;  // Requests that the scheduler has taken and not answered.
};

// What a client tells the daemon about itself. It feeds `gpussl status` and the view of the host.
struct Report {
  Counters counters;
  Count cpu_work_ns;        // CPU time spent on private operations.
  Count offloaded_work_ns;  // CPU time that the device has saved.
  Count process_cpu_ns;     // All its CPU time, as of 0.1 s ago at most. Only under a quota.
  std::atomic<uint64_t> active_threads;  // A bit for each ThreadShard. The daemon clears it.
};

inline Report& ReportIn(Channel& channel) {
  static_assert(sizeof(Report) <= sizeof(channel.report));
  return *reinterpret_cast<Report*>(channel.report);
}

// AwaitStart sleeps while a family or the device is starting, until `deadline` at most.
inline DeviceState AwaitStart(const std::atomic<DeviceState>& state, Time deadline,
                              Sharing sharing) {
  while (state == DeviceState::kStarting && Clock::now() < deadline) {
    FutexWait(state, DeviceState::kStarting, deadline, sharing);
  }
  return state;
}
inline DeviceState AwaitStart(const Board& board, Time deadline, Sharing sharing) {
  return AwaitStart(board.state, deadline, sharing);
}

inline void WakeEmbeddedScheduler(const Board& board) {
  if (board.sleeping.exchange(0) != 0) FutexWakeAll(board.sleeping, Sharing::kThisProcess);
}

// SlowestLatency is that of the dearest scheme on the idle device, which must have started.
inline Duration SlowestLatency(const Board& board) {
  return Duration(board.slowest_ns.load(std::memory_order_relaxed));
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
