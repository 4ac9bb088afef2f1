// One request to a relay, for a held key of another host's.
#pragma once

#include <span>

#include "batching/calls/client/call.h"

namespace gpussl {

class RemoteCall final : public Call {
 public:
  // `key` has been loaded. The relay waits for a gateway for `wait` at most.
  RemoteCall(Offloader& offloader, Key& key, Duration wait)
      : Call(offloader, Offload::kAuto), key_(key), wait_(wait) {
    links_ = offloader.LinksFor(Offload::kAuto, start_);
    link_ = links_ ? links_->daemon.get() : nullptr;
  }

  [[nodiscard]] bool Submit(const Request& request, const Alarm* alarm) {
    if (link_ == nullptr) return Submitted(CpuReason::kNoDaemon, 0s);
    return Submitted(link_->SubmitRemote(key_, request, alarm, start_, wait_), side().remote());
  }

  // The answer is_remote unless the relay has gone.
  [[nodiscard]] Link::Answer Collect(std::span<uint8_t> output) {
    Link::Answer answer = Finish(key_.scheme().algorithm, output);
    if (!answer.is_remote) return answer;
    link_->Learn(key_, answer);
    if (!answer.failure) side().RecordRemote(answer.at - start_);
    return answer;
  }

 private:
  [[nodiscard]] SideChoice& side() const { return offloader_.held().SideOf(key_.scheme()); }

  Key& key_;
  const Duration wait_;
};

}  // namespace gpussl
