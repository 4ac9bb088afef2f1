#include "batching/calls/client/held_call.h"

#include <thread>

#include "batching/common/system/guest.h"

namespace gpussl {
namespace {

template <typename Kind>
class BlockingCall {
 public:
  template <typename... Arguments>
  explicit BlockingCall(Offloader& offloader, Arguments&&... arguments)
      : call_(offloader, std::forward<Arguments>(arguments)...) {}

  Kind* operator->() { return &call_; }

  [[nodiscard]] bool SubmitAndWait(const Request& request) {
    if (!call_.Submit(request, nullptr)) return false;
    call_.WaitUntilOver();
    return true;
  }

 private:
  Kind call_;
};

struct BlockingCaller {
  [[nodiscard]] std::optional<CpuReason> WhyUnrouted(const Scheme& /*scheme*/) const {
    return mode == Offload::kNever ? std::optional(CpuReason::kNever) : std::nullopt;
  }
  [[nodiscard]] BlockingCall<SigningCall> Start(Offloader& offloader, Key& key,
                                                uint32_t variant) const {
    return BlockingCall<SigningCall>(offloader, mode, key, /*in_job=*/false, variant);
  }
  [[nodiscard]] static BlockingCall<RemoteCall> StartRemote(Offloader& offloader, Key& key,
                                                            Duration wait) {
    return BlockingCall<RemoteCall>(offloader, key, wait);
  }
  [[nodiscard]] static bool IsJob() { return false; }
  static void Rest() { std::this_thread::sleep_for(kBetweenTries); }

  Offload mode;
};

}  // namespace

HeldReply HeldCall::Block(Offload mode) const {
  const Guest guest;
  return Run(BlockingCaller{mode});
}

// A job may have been resumed in a forked child, which has a session of its own.
HeldReply HeldCall::RunOnCpu(Time deadline) const {
  return gateway.Get().held().RunOnCpu(key, tag, request, output, deadline);
}

HeldReply HeldCall::RunUnrouted(CpuReason reason, Time deadline) const {
  HeldReply reply = RunOnCpu(deadline);
  if (reply.kind != HeldReply::Kind::kDone) return reply;
  // By now the daemon has said more exactly why no kernel takes the key.
  if (reason == CpuReason::kNoKernel) reason = key.WhyCpuOnly().value_or(reason);
  gateway.Get().CountOnCpu(key.scheme().algorithm, reason);
  return reply;
}

}  // namespace gpussl
