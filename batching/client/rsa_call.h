// One private operation, from the choice of where it runs until it is counted.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "batching/client/offloader.h"

namespace gpussl {

// A call that is for the device goes through Submit, a wait and Collect. If any step returns false,
// or the call was never for the device, it ends with RunOnCpu. Destroying a call abandons it.
class RsaCall {
 public:
  // The constructor routes the call. `key` must last until the call is collected or abandoned.
  RsaCall(Offloader& offloader, Offload mode, Key& key, bool in_job);
  RsaCall(const RsaCall&) = delete;
  RsaCall& operator=(const RsaCall&) = delete;
  ~RsaCall();

  [[nodiscard]] bool for_device() const { return !why_cpu_; }
  // Decline keeps a call off the device.
  void Decline(CpuReason reason) { why_cpu_ = reason; }

  // `input` is below the modulus and as long. A caller with an `alarm` waits for that to ring, and
  // then asks IsOver; one without calls SleepUntilOver.
  [[nodiscard]] bool Submit(const KeyNumbers& numbers, std::span<const uint8_t> input,
                            const Alarm* alarm);
  [[nodiscard]] bool IsOver() const;
  void SleepUntilOver() const;
  [[nodiscard]] bool Collect(std::span<uint8_t> output);

  // RunOnCpu returns what `operation` returns.
  int RunOnCpu(const auto& operation) {
    const std::optional<Stopwatch> start = StartOnCpu();
    const int result = operation();
    FinishOnCpu(start);
    return result;
  }

 private:
  struct Stopwatch {
    Duration cpu;
    Time wall;
  };

  [[nodiscard]] std::optional<CpuReason> Route();
  [[nodiscard]] std::optional<CpuReason> ChooseLink();
  [[nodiscard]] std::optional<Stopwatch> StartOnCpu();
  void FinishOnCpu(std::optional<Stopwatch> start);
  void AddWork(Count Report::*kind);
  // A job that was paused at a fork is resumed in a child that has none of the parent's channels.
  [[nodiscard]] bool forked() const;

  Offloader& offloader_;
  const Offload mode_;
  Key& key_;
  const Time start_;
  CallFacts facts_;
  bool entered_ = false;
  std::shared_ptr<const Links> links_;
  Link* link_ = nullptr;
  std::optional<Link::Ticket> ticket_;
  std::optional<CpuReason> why_cpu_;
};

}  // namespace gpussl
