// Whether one event loop's AES and HMAC should go to the device under offload=auto.
#pragma once

#include <algorithm>
#include <cstddef>

#include "batching/common/system/clock.h"

namespace gpussl {

// A core encrypts a record in about the time that it takes to hand it over, so only a loop with
// hundreds of jobs can gain, and it shows how many it has only when they pause. So a loop that is
// busy with this work tries the device, and keeps it for as long as more bytes get done that way.
//
// A BulkTrial belongs to one thread. It reads no clock, so a test can walk it through any load.
class BulkTrial {
 public:
  // Only encryption and HMAC of this much cost a core more than the copies would.
  static constexpr size_t kLeastBytes = 8192;

  [[nodiscard]] bool WantsDevice(Time now) {
    if (now - opened_ >= kWindow) CloseWindow(now);
    return on_device_;
  }
  // Postpone is for a device that is not there yet. The next window may try again.
  void Postpone() { on_device_ = false; }
  [[nodiscard]] bool busy() const { return busy_; }

  void RecordCpu(size_t bytes, Duration time) {
    bytes_ += bytes;
    cpu_time_ += time;
  }
  void RecordDevice(size_t bytes) { bytes_ += bytes; }

 private:
  static constexpr Duration kWindow = 40ms;
  // A trial that loses outright costs the loop 2% of its time, and less each time after.
  static constexpr Duration kFirstPause = 50 * kWindow;
  static constexpr Duration kLongestPause = 64s;
  static constexpr double kWorthwhile = 1.15;  // The scheduler's thread takes a core's time too.

  void CloseWindow(Time now) {
    const Duration length = now - opened_;
    const double rate = static_cast<double>(bytes_) / static_cast<double>(length.count());
    if (!on_device_) {
      cpu_rate_ = rate;
      busy_ = 2 * cpu_time_ > length;
      on_device_ = busy_ && now >= next_trial_;
    } else if (rate > kWorthwhile * cpu_rate_) {
      pause_ = kFirstPause;
    } else {
      on_device_ = false;
      next_trial_ = now + pause_;
      pause_ = std::min(2 * pause_, kLongestPause);
    }
    opened_ = now;
    bytes_ = 0;
    cpu_time_ = {};
  }

  Time opened_, next_trial_;
  size_t bytes_ = 0;
  Duration cpu_time_ = {};
  Duration pause_ = kFirstPause;
  double cpu_rate_ = 0;
  bool busy_ = false;
  bool on_device_ = false;
};

}  // namespace gpussl
