// One call with a held key, from its routing to its answer, however its caller waits.
#pragma once

#include <optional>
#include <span>

#include "batching/calls/client/keep_trying.h"
#include "batching/calls/client/remote_call.h"
#include "batching/calls/client/signing_call.h"

namespace gpussl {

// A Caller is how a thread or a job waits, and has these methods:
//
//   WhyUnrouted(scheme)             a CpuReason, or nothing for a call that may go to a device
//   Start(offloader, key, variant)  a holder of a new SigningCall, with -> and SubmitAndWait
//   StartRemote(offloader, key, wait)  the same of a RemoteCall
//   IsJob()                         whether it pauses
//   Rest()                          a wait of kBetweenTries
struct HeldCall {
  // Run has the daemon do the request, and waits for one that is away. It may throw std::bad_alloc.
  template <typename Caller>
  [[nodiscard]] HeldReply Run(const Caller& caller) const {
    const std::optional<CpuReason> why_unrouted =
        key.scheme().has_kernel() ? caller.WhyUnrouted(key.scheme()) : CpuReason::kNoKernel;
    const auto attempt = [&](Time deadline) { return Attempt(caller, why_unrouted, deadline); };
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

  template <typename Caller>
  [[nodiscard]] HeldReply Attempt(const Caller& caller, std::optional<CpuReason> why_unrouted,
                                  Time deadline) const {
    const auto here = [&] {
      return why_unrouted ? RunUnrouted(*why_unrouted, deadline) : RunRouted(caller, deadline);
    };
    // A link may have been lost long ago, and only a call finds that out.
    for (int tries = 0; tries < 2; ++tries) {
      HeldReply loaded = gateway.Get().held().Load(key, tag, deadline);
      if (loaded.kind != HeldReply::Kind::kDone) return loaded;
      if (loaded.where == Whereabouts::kHere) return here();
      if (loaded.where == Whereabouts::kBoth) {
        return why_unrouted == CpuReason::kNever ? here() : RunOnQuickerSide(caller, here);
      }
      const Duration wait = std::max(deadline - Clock::now(), 0ns);
      if (std::optional<HeldReply> reply = RunRemote(caller, wait)) return std::move(*reply);
    }
    return RunUnrouted(CpuReason::kRemoteCpu, deadline);
  }

  // RunRemote returns nothing unless the relay has taken the request, and has answered for good.
  template <typename Caller>
  [[nodiscard]] std::optional<HeldReply> RunRemote(const Caller& caller, Duration wait) const {
    if (request.input.size() > kBufferBytes) return std::nullopt;
    Offloader& offloader = gateway.Get();
    auto call = caller.StartRemote(offloader, key, wait);
    if (!call.SubmitAndWait(request)) return std::nullopt;
    const Link::Answer answer = call->Collect(output);
    if (!answer.is_remote || answer.outcome == Outcome::kNotHeld) return std::nullopt;
    offloader.held().NoteAnswer();
    if (answer.failure) return HeldReply::RefusalOf(answer);
    return HeldReply{.outcome = Outcome::kDone, .size = answer.size};
  }

  // The relay waits for no gateway, and whatever goes wrong there, this host's own key serves.
  template <typename Caller>
  [[nodiscard]] HeldReply RunOnQuickerSide(const Caller& caller, const auto& here) const {
    SideChoice& side = gateway.Get().held().SideOf(key.scheme());
    if (side.PrefersRemote(Clock::now(), caller.IsJob())) {
      std::optional<HeldReply> reply = RunRemote(caller, 0s);
      if (reply && reply->kind == HeldReply::Kind::kDone) return std::move(*reply);
      if (reply) side.RecordFailure(Clock::now(), reply->outcome == Outcome::kRefused);
    }
    const Time start = Clock::now();
    HeldReply reply = here();
    if (reply.kind == HeldReply::Kind::kDone) side.RecordHere(Clock::now() - start);
    return reply;
  }

  // The daemon's threads take the place that the caller's own has with a key file, so the same
  // measurements choose between them and the device.
  template <typename Caller>
  [[nodiscard]] HeldReply RunRouted(const Caller& caller, Time deadline) const {
    Offloader& offloader = gateway.Get();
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
