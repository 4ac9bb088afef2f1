// One call with a held key, from its routing to its answer, however its caller waits.
#pragma once

#include <optional>
#include <span>

#include "batching/calls/client/keep_trying.h"
#include "batching/calls/client/signing_call.h"

namespace gpussl {

// A Caller is how a thread or a job waits, and has these methods:
//
//   WhyUnrouted(scheme)             a CpuReason, or nothing for a call that may go to a device
//   Start(offloader, key, variant)  a holder of a new SigningCall, with -> and SubmitAndWait
//   Rest()                          a wait of kBetweenTries
struct HeldCall {
  // Run has the daemon do the request, and waits for one that is away. It may throw std::bad_alloc.
  template <typename Caller>
  [[nodiscard]] HeldReply Run(const Caller& caller) const {
    const std::optional<CpuReason> why_unrouted =
        key.scheme().has_kernel() ? caller.WhyUnrouted(key.scheme()) : CpuReason::kNoKernel;
    const auto attempt = [&](Time deadline) {
      return why_unrouted ? RunUnrouted(*why_unrouted, deadline) : RunRouted(caller, deadline);
    };
    return KeepTrying(gateway, attempt, [&caller] { caller.Rest(); });
  }
  // Block does so for a thread that has nothing else to do meanwhile.
  [[nodiscard]] HeldReply Block(Offload mode) const;

  Gateway& gateway;
  Key& key;
  const KeyTag& tag;
  const Request& request;
  std::span<uint8_t> output;  // It has room for the whole output, and may be the input.

 private:
  [[nodiscard]] HeldReply RunOnCpu(Time deadline) const;
  [[nodiscard]] HeldReply RunUnrouted(CpuReason reason, Time deadline) const;

  // The daemon's threads take the place that the caller's own has with a key file, so the same
  // measurements choose between them and the device.
  template <typename Caller>
  [[nodiscard]] HeldReply RunRouted(const Caller& caller, Time deadline) const {
    Offloader& offloader = gateway.Get();
    if (HeldReply reply = offloader.held().Load(key, tag, deadline);
        reply.kind != HeldReply::Kind::kDone) {
      return reply;
    }
    auto call = caller.Start(offloader, key, request.variant);
    if (call->for_device() && call.SubmitAndWait(request)) {
      const Link::Answer answer = call->Collect(output);
      if (IsFinal(answer.outcome)) return HeldReply::RefusalOf(answer);
      if (!answer.failure) {
        offloader.held().NoteAnswer();
        return {.outcome = Outcome::kDone, .size = answer.size};
      }
    }
    return call->RunOnDaemonsCpu([&] { return RunOnCpu(deadline); });
  }
};

}  // namespace gpussl
