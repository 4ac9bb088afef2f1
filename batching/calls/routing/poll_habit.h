// Whether one thread polls for its answers, or sleeps.
#pragma once

#include <algorithm>

namespace gpussl {

// A caller that sleeps loses a quarter of a millisecond: its core idles, has to be woken, and is
// cold. One that polls loses nothing, unless another thread wants the core. It finds that out by
// offering the core between looks, and stops polling for a while if the offer is often taken.
//
// A PollHabit belongs to one thread. It reads no clock, so a test can walk it through any load.
class PollHabit {
 public:
  [[nodiscard]] constexpr bool WantsToPoll() {
    if (sleeps_left_ == 0) return true;
    --sleeps_left_;
    return false;
  }

  // Record follows each poll. `displaced` says that another thread had the core for long.
  constexpr void Record(bool displaced) {
    share_ += ((displaced ? 1.0F : 0.0F) - share_) / 8;
    if (share_ < kRarely) pause_ = kFirstPause;
    if (share_ < kOften) return;
    sleeps_left_ = pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
    share_ = kOften;  // One more displacement is then enough.
  }

 private:
  static constexpr float kRarely = 0.1F, kOften = 0.35F;
  static constexpr int kFirstPause = 8, kLongestPause = 1024;  // In calls.

  float share_ = 0;
  int pause_ = kFirstPause;
  int sleeps_left_ = 0;
};

}  // namespace gpussl
