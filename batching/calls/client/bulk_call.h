// One piece of a CBC or HMAC-SHA1 stream, from the choice of where it runs until it is counted.
#pragma once

#include <span>

#include "batching/calls/client/call.h"

namespace gpussl {

constexpr Algorithm AlgorithmOf(bulk::Op op) { return op == bulk::Op::kHmac ? kHmac : kAes; }

class BulkCall final : public Call {
 public:
  // `mode` is kAlways, or kAuto for a caller that can pause.
  BulkCall(Offloader& offloader, Offload mode, bulk::Op op);

  // `input` is whole blocks, at most bulk::kRequestBytes.
  [[nodiscard]] bool Submit(const BulkRequest& request, std::span<const uint8_t> input,
                            const Alarm* alarm);
  // `output` is as long as the input, or empty for HMAC.
  [[nodiscard]] bool Collect(std::span<uint8_t> output, bulk::Chain& chain);

  // RunOnCpu returns what `operation` returns.
  int RunOnCpu(size_t bytes, const auto& operation) {
    const Time start = Clock::now();
    const int result = operation();
    FinishOnCpu(bytes, start);
    return result;
  }

 private:
  [[nodiscard]] std::optional<CpuReason> Route();
  void FinishOnCpu(size_t bytes, Time start) noexcept;

  const bulk::Op op_;
  size_t bytes_ = 0;
};

}  // namespace gpussl
