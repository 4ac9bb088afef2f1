// Keeps a process under offload=auto from any system call that the default provider would not make.
#pragma once

#include <atomic>
#include <optional>

#include "batching/calls/routing/load_meter.h"
#include "batching/common/stats/cpu_reason.h"
#include "batching/common/system/sandbox.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// A seccomp filter kills at a call that it does not know, and asking whether there is one is such a
// call. So a process stays quiet until its own work with keys passes a hundredth of a core, and for
// good if it then has libseccomp. Any thread may use these methods, and they make no system call.
class QuietSpell {
 public:
  [[nodiscard]] bool is_over() const {
    return state_.load(std::memory_order_relaxed) == State::kOver;
  }

  // WhyQuiet counts one private operation, and returns nothing if the spell is over. It goes by the
  // cost on a typical core, since reading a thread's clock is a system call.
  [[nodiscard]] std::optional<CpuReason> WhyQuiet(const Scheme& scheme) {
    if (state_.load(std::memory_order_relaxed) == State::kQuiet) {
      const Time now = CoarseNow();
      meter_.Add(scheme.nominal_cost, now);
      if (!meter_.IsHigh(now)) return CpuReason::kLowLoad;
    }
    return End();
  }

  // End is for a process that is known to be busy. It returns nothing unless the spell must last.
  [[nodiscard]] std::optional<CpuReason> End() {
    if (state_ == State::kQuiet) state_ = HasLibseccomp() ? State::kSandboxed : State::kOver;
    return state_ == State::kSandboxed ? std::optional(CpuReason::kSandbox) : std::nullopt;
  }

 private:
  enum class State : uint8_t { kQuiet, kSandboxed, kOver };

  LoadMeterOf<100> meter_;
  std::atomic<State> state_ = State::kQuiet;
};

}  // namespace gpussl
