#include "provider/held_call.h"

#include <openssl/err.h>
#include <openssl/proverr.h>

#include <thread>

#include "batching/calls/client/keep_trying.h"
#include "batching/calls/client/nap.h"
#include "batching/calls/client/signing_call.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

using Kind = HeldReply::Kind;

struct HeldCall {
  Routing& routing;
  Key& key;
  const KeyTag& tag;
  const Request& request;
  std::span<uint8_t> output;

  // A job may have been resumed in a forked child, which has a session of its own.
  [[nodiscard]] HeldReply RunOnCpu(Time deadline) const {
    return routing.gateway.Get().held().RunOnCpu(key, tag, request, output, deadline);
  }
};

HeldReply RunUnrouted(const HeldCall& held, CpuReason reason, Time deadline) {
  HeldReply reply = held.RunOnCpu(deadline);
  if (reply.kind != Kind::kDone) return reply;
  // By now the daemon has said more exactly why no kernel takes the key.
  if (reason == CpuReason::kNoKernel) reason = held.key.WhyCpuOnly().value_or(reason);
  held.routing.gateway.Get().CountOnCpu(held.key.scheme().algorithm, reason);
  return reply;
}

// The daemon's threads take the place that the caller's own has with a key file, so the same
// measurements choose between them and the device.
HeldReply RunRouted(const HeldCall& held, Time deadline) {
  Offloader& offloader = held.routing.gateway.Get();
  if (HeldReply reply = offloader.held().Load(held.key, held.tag, deadline);
      reply.kind != Kind::kDone) {
    return reply;
  }
  ASYNC_WAIT_CTX* const context = PausableContext();
  WaitingCall<SigningCall> call(context, offloader, held.routing.offload, held.key,
                                /*in_job=*/context != nullptr);
  if (call->for_device() && call.SubmitAndWait(held.request)) {
    const Link::Answer answer = call->Collect(held.output);
    if (IsFinal(answer.outcome)) return HeldReply::RefusalOf(answer);
    if (!answer.failure) {
      offloader.held().NoteAnswer();
      return {.outcome = Outcome::kDone, .size = answer.size};
    }
  }
  return call->RunOnDaemonsCpu([&] { return held.RunOnCpu(deadline); });
}

void Rest(Routing& routing) {
  WaitingCall<Nap> nap(PausableContext(), routing.gateway.Get(), kBetweenTries);
  if (!nap.SubmitAndWait()) std::this_thread::sleep_for(kBetweenTries);
}

void RaiseError(const KeyTag& tag, int reason, const std::string& why) {
  const std::string_view name = tag.name();
  ERR_raise_data(ERR_LIB_PROV, reason, "gpussl cannot use the held key \"%.*s\": %s",
                 static_cast<int>(name.size()), name.data(), why.c_str());
}

}  // namespace

HeldHandle::~HeldHandle() { routing_.Forget(key_); }

std::optional<size_t> HeldHandle::Call(const Request& request, std::span<uint8_t> output) noexcept
    try {
  if (routing_.is_skipped) {
    RaiseError(tag_, PROV_R_NOT_SUPPORTED,
               "this program is named in skip_programs, so it may not connect to the daemon");
    return std::nullopt;
  }
  const HeldCall held = {routing_, key_, tag_, request, output};
  const std::optional<CpuReason> why_unrouted =
      scheme().has_kernel() ? routing_.WhyUnrouted(scheme()) : CpuReason::kNoKernel;
  const auto attempt = [&](Time deadline) {
    return why_unrouted ? RunUnrouted(held, *why_unrouted, deadline) : RunRouted(held, deadline);
  };
  const HeldReply reply = KeepTrying(routing_.gateway, attempt, [this] { Rest(routing_); });
  if (reply.kind == Kind::kDone) return reply.size;
  RaiseError(tag_, PROV_R_NO_KEY_SET, reply.problem);
  return std::nullopt;
} catch (const std::exception&) {
  ERR_raise(ERR_LIB_PROV, ERR_R_MALLOC_FAILURE);
  return std::nullopt;
}

void HeldHandle::RefuseExport() const {
  const std::string_view name = tag_.name();
  ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_A_PRIVATE_KEY,
                 "only the gpussl daemon has the key \"%.*s\"; its public half can be exported",
                 static_cast<int>(name.size()), name.data());
}

}  // namespace gpussl
