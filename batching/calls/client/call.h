// One request to a device, from the choice of a link until its answer.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "batching/calls/client/offloader.h"

namespace gpussl {

// A derived class routes the call in its constructor. One that is for the device goes through that
// class's Submit, a wait and its Collect. If either returns false, or the call was never for the
// device, it ends with RunOnCpu. Destroying a call abandons it.
class Call {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call();

  [[nodiscard]] bool for_device() const { return !why_cpu_; }
  [[nodiscard]] std::optional<CpuReason> why_cpu() const { return why_cpu_; }
  // Decline keeps a call off the device.
  void Decline(CpuReason reason) { why_cpu_ = reason; }

  // A caller that submitted with an alarm waits for that to ring, and then asks IsOver. One without
  // calls WaitUntilOver, which polls or sleeps.
  [[nodiscard]] virtual bool IsOver() { return forked() || link_->IsOver(ticket_.value()); }
  virtual void WaitUntilOver();

 protected:
  Call(Offloader& offloader, Offload mode)
      : offloader_(offloader), mode_(mode), start_(Clock::now()) {}

  // ChooseLink picks among `links_`.
  [[nodiscard]] std::optional<CpuReason> ChooseLink(bool daemon_only = false);
  // Submitted takes what the link said, and how long an idle device would take.
  [[nodiscard]] bool Submitted(const Link::Submission& result, Duration latency);
  // Finish collects the answer and, if the device did the work, counts it.
  [[nodiscard]] Link::Answer Finish(Algorithm algorithm, std::span<uint8_t> output,
                                    bulk::Chain* chain = nullptr);
  // A job that was paused at a fork is resumed in a child that has none of the parent's channels.
  [[nodiscard]] bool forked() const;

  Offloader& offloader_;
  const Offload mode_;
  Time start_;  // It leaves out any wait for the device to start, so that the deadline does too.
  std::shared_ptr<const Links> links_;
  Link* link_ = nullptr;
  std::optional<CpuReason> why_cpu_;

 private:
  std::optional<Link::Ticket> ticket_;
  Time expected_;
};

}  // namespace gpussl
