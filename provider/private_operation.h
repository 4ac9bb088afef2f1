// One private operation as its caller experiences it: a thread sleeps, and an ASYNC job pauses.
#pragma once

#include <openssl/async.h>

#include <memory>
#include <span>

#include "batching/client/rsa_call.h"
#include "provider/instance.h"

namespace gpussl {

class PrivateOperation {
 public:
  PrivateOperation(Routing& routing, Key& key, const KeyNumbers& numbers);

  [[nodiscard]] bool for_device() const { return call_->for_device(); }
  void Decline(CpuReason reason) { call_->Decline(reason); }

  // RunOnDevice raises `block`, which is below the modulus and as long, to the private exponent. If
  // it returns false, `block` is unchanged and the call is for RunOnCpu.
  [[nodiscard]] bool RunOnDevice(std::span<uint8_t> block);
  int RunOnCpu(const auto& operation) { return call_->RunOnCpu(operation); }

 private:
  bool RunInJob(std::span<uint8_t> block);

  const KeyNumbers numbers_;
  ASYNC_WAIT_CTX* const wait_context_;  // Null unless this call may pause.
  std::unique_ptr<RsaCall> call_;
};

}  // namespace gpussl
