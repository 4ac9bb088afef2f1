// How a caller waits for the device: a thread polls or sleeps, and an ASYNC job pauses.
#pragma once

#include <openssl/async.h>

#include <functional>
#include <memory>

#include "batching/calls/client/call.h"
#include "batching/common/system/guest.h"

namespace gpussl {

// PausableContext returns null unless the caller is a job that may pause.
[[nodiscard]] ASYNC_WAIT_CTX* PausableContext();

// SubmitAndPause returns true once the call is over, or false if it could not be submitted. If it
// throws, `call` may be gone.
[[nodiscard]] bool SubmitAndPause(ASYNC_WAIT_CTX* context, std::unique_ptr<Call>& call,
                                  Guest& guest, const std::function<bool(const Alarm*)>& submit);

// A WaitingCall is a call of one kind, and its caller's way to wait.
template <typename Kind>
class WaitingCall {
 public:
  // `context` is what PausableContext returned.
  template <typename... Arguments>
  explicit WaitingCall(ASYNC_WAIT_CTX* context, Arguments&&... arguments)
      : context_(context), call_(std::make_unique<Kind>(std::forward<Arguments>(arguments)...)) {}

  Kind* operator->() const { return static_cast<Kind*>(call_.get()); }

  // If SubmitAndWait returns true the call is for Collect, and otherwise for RunOnCpu.
  [[nodiscard]] bool SubmitAndWait(const auto&... request) {
    const auto submit = [&](const Alarm* alarm) { return (*this)->Submit(request..., alarm); };
    if (context_ != nullptr) return SubmitAndPause(context_, call_, guest_, std::cref(submit));
    if (!submit(nullptr)) return false;
    call_->WaitUntilOver();
    return true;
  }

 private:
  Guest guest_;  // It outlasts every system call that is made for this one.
  ASYNC_WAIT_CTX* const context_;
  std::unique_ptr<Call> call_;
};

}  // namespace gpussl
