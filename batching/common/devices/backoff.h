// When a device that has failed is tried again.
#pragma once

#include <algorithm>

#include "batching/common/system/clock.h"

namespace gpussl {

// The pause doubles with each failure that soon follows another. A Backoff reads no clock.
class Backoff {
 public:
  // IsDue is asked from time to time while the device is out of use. It says yes once for each
  // pause.
  [[nodiscard]] bool IsDue(Time now) {
    if (!paused_) {
      pause_ = now - due_ > 2 * kLongest ? kFirst : std::clamp(2 * pause_, kFirst, kLongest);
      due_ = now + pause_;
    }
    paused_ = now < due_;
    return !paused_;
  }

 private:
  static constexpr Duration kFirst = 2s;
  static constexpr Duration kLongest = 64s;

  Duration pause_ = {};
  Time due_;
  bool paused_ = false;
};

}  // namespace gpussl
