// The one clock that callers, schedulers and other processes share.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace gpussl {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC.
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Shared memory holds times as nanoseconds.
constexpr int64_t ToNanos(Time time) { return Duration(time.time_since_epoch()).count(); }
constexpr Time FromNanos(int64_t nanos) { return Time(Duration(nanos)); }

constexpr timespec ToTimespec(Duration duration) {
  return {.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
}

// CoarseNow is a few milliseconds behind. Unlike Clock::now it is no system call on any machine.
inline Time CoarseNow() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Time(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}

// ThreadCpuTime leaves out the time for which other threads had the core.
inline Duration ThreadCpuTime() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

}  // namespace gpussl
