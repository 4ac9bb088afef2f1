// One private operation, from the choice of where it runs until it is counted.
#pragma once

#include <optional>
#include <span>

#include "batching/calls/client/call.h"

namespace gpussl {

class SigningCall final : public Call {
 public:
  // Under kAuto, the process's quiet spell must be over. `key` must last until the call is
  // collected or abandoned.
  SigningCall(Offloader& offloader, Offload mode, Key& key, bool in_job, uint32_t variant = 0);
  ~SigningCall() override;

  // The first is for a program's own key, and the second for a held key that has been loaded.
  [[nodiscard]] bool Submit(const DeviceKey& source, const Request& request, const Alarm* alarm);
  [[nodiscard]] bool Submit(const Request& request, const Alarm* alarm);
  // Collect writes `output` only if the answer has no failure.
  [[nodiscard]] Link::Answer Collect(std::span<uint8_t> output);

  // RunOnCpu returns what `operation` returns.
  int RunOnCpu(const auto& operation) {
    const std::optional<Stopwatch> start = StartOnCpu();
    const int result = operation();
    FinishOnCpu(start);
    return result;
  }
  // RunOnDaemonsCpu takes its place for a held key, with an operation that returns a HeldReply. It
  // counts only what is done.
  HeldReply RunOnDaemonsCpu(const auto& operation) {
    const std::optional<Stopwatch> start = StartOnCpu();
    HeldReply reply = operation();
    if (reply.kind == HeldReply::Kind::kDone) FinishOnCpu(start, reply.work);
    return reply;
  }

 private:
  struct Stopwatch {
    Duration cpu;
    Time wall;
  };

  [[nodiscard]] std::optional<CpuReason> Route(uint32_t variant);
  [[nodiscard]] std::optional<Stopwatch> StartOnCpu();
  void FinishOnCpu(std::optional<Stopwatch> start, Duration work_elsewhere = {});
  [[nodiscard]] bool HasLoopOfItsOwn() const { return !facts_.in_job && !facts_.crowd.queues(); }
  void AddWork(Count Report::*kind);

  Key& key_;
  CallFacts facts_;
  bool entered_ = false;
};

}  // namespace gpussl
