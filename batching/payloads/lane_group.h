// The lanes of one backend, as the queue knows them.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "batching/common/devices/backoff.h"
#include "batching/payloads/backend.h"
#include "batching/payloads/thread_pool.h"

namespace gpussl::payloads {

enum class Health : uint8_t { kWell, kStalled, kFailed };

struct LaneGroup {
  // WhyNot says why the CPU should have a payload's messages instead. Data on a device that is only
  // stalled waits for it.
  [[nodiscard]] std::optional<CpuReason> WhyNot(const Submission& submission) const {
    if (has_failed) return CpuReason::kDeviceError;
    if (backend.is_stalled() && !backend.NeedsDevice(submission)) return CpuReason::kStalled;
    return std::nullopt;
  }

  Backend& backend;
  const Family family;
  const size_t device;  // Its place in the engine's list.
  const cpu_set_t near_cores;
  const Duration deadline;
  std::atomic<bool> has_failed = false;
  std::atomic<bool> wants_probe = false;
  std::atomic<Time> next_launch = Time();

  // The queue's mutex guards these.
  std::optional<ThreadPool> threads;
  Backoff backoff;
  std::string problem;
};

}  // namespace gpussl::payloads
