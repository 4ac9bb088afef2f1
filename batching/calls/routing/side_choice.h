// Whether a call goes to a gateway, when this host's daemon has the key too.
#pragma once

#include <algorithm>
#include <atomic>

#include "batching/common/system/clock.h"

namespace gpussl {

// A SideChoice is for one scheme. Any thread may use it: a lost update only delays an estimate. It
// reads no clock, so a test can walk it through any load.
class SideChoice {
 public:
  [[nodiscard]] bool PrefersRemote(Time now, bool in_job) {
    const Duration since_last = now - last_call_.exchange(now, std::memory_order_relaxed);
    Blend(gap_, std::min(since_last, kLongestGap));
    const Duration here = here_, remote = remote_;
    if (here == 0ns || !MayBeRemote(now)) return false;
    if (remote == 0ns) return true;
    // An event loop waits for this host's CPU, and serves its other connections during a remote
    // call.
    const bool is_busy_loop = in_job && gap_.load() < 2 * here;
    const bool remote_wins = remote < (is_busy_loop ? kWorkersInALoop * here : here);
    // The loser gets a call now and then, so that no estimate stays wrong.
    if (now < next_probe_.load()) return remote_wins;
    next_probe_ = now + kTimeForEachProbe * std::max(here, remote);
    return !remote_wins;
  }

  [[nodiscard]] bool MayBeRemote(Time now) const { return now >= barred_until_.load(); }
  // remote is how long a remote call takes, or zero before the first.
  [[nodiscard]] Duration remote() const { return remote_; }

  void RecordHere(Duration took) { Blend(here_, took); }
  void RecordRemote(Duration took) { Blend(remote_, took); }
  // A gateway that has refused the key will not soon think again, and logs each try.
  void RecordFailure(Time now, bool is_refusal) { barred_until_ = now + (is_refusal ? 30s : 1s); }

 private:
  static constexpr int kWorkersInALoop = 4;
  static constexpr int kTimeForEachProbe = 100;
  static constexpr Duration kLongestGap = 100ms;

  // An estimate falls quickly, since a first measure includes setting things up.
  static void Blend(std::atomic<Duration>& estimate, Duration sample) {
    const Duration old = estimate.load(std::memory_order_relaxed);
    const Duration step = (sample - old) / (old == 0ns ? 1 : sample < old ? 2 : 4);
    estimate.store(std::max(old + step, 1ns), std::memory_order_relaxed);
  }

  std::atomic<Duration> here_ = 0ns, remote_ = 0ns, gap_ = 0ns;
  std::atomic<Time> last_call_ = Time(), next_probe_ = Time(), barred_until_ = Time();
};

}  // namespace gpussl
