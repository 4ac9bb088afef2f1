#include "provider/bulk/updates.h"

#include "batching/calls/routing/bulk_trial.h"

namespace gpussl {

UpdateGate::UpdateGate(Routing& routing, Algorithm algorithm)
    : routing_(routing),
      algorithm_(algorithm),
      why_small_(routing.why_never.value_or(CpuReason::kSmallInput)),
      passes_below_(routing.offload == Offload::kAlways ? kLeastBytes : BulkTrial::kLeastBytes) {}

// A thread that blocks never gains: its core does the update in a hundredth of the device's time.
bool UpdateGate::Admits(size_t length, bulk::Op op) noexcept {
  if (why_small_ == CpuReason::kSmallInput && length >= passes_below_ &&
      (routing_.offload == Offload::kAlways ||
       (bulk::IsSerial(op) && PausableContext() != nullptr))) {
    return true;
  }
  if (PassesBy(length)) return false;
  if (length < passes_below_) Report();
  Count(length < kLeastBytes ? why_small_ : why_large(), length);
  return false;
}

void UpdateGate::Count(CpuReason reason, size_t length) noexcept {
  while (!CountAgain(reason, length)) {
    if (count_ != 0) Report();
    reason_ = reason;
  }
}

void UpdateGate::Report() noexcept try {
  weight_ = 0;
  const auto tally = [this](CpuReason reason, uint32_t count) {
    if (count != 0) routing_.gateway.Get().Tally(algorithm_, reason, count);
  };
  tally(reason_, std::exchange(count_, 0));
  tally(why_small_, std::exchange(passed_[0], 0));
  tally(why_large(), std::exchange(passed_[1], 0));
} catch (const std::exception&) {
  // A process that is out of memory loses these counts.
}

void DeviceUpdate::Begin() noexcept try {
  call_.emplace(PausableContext(), routing_.gateway.Get(), routing_.offload, op_);
} catch (const std::exception&) {
  call_.reset();
}

size_t DeviceUpdate::RunOnDevice(BulkRequest& request, const uint8_t* in, uint8_t* out,
                                 size_t length) noexcept {
  size_t done = 0;
  try {
    while (for_device()) {
      const size_t piece = std::min<size_t>(length - done, bulk::kRequestBytes);
      const auto output = out != nullptr ? std::span(out + done, piece) : std::span<uint8_t>();
      if (!call_->SubmitAndWait(request, std::span(in + done, piece)) ||
          !(*call_)->Collect(output, request.chain)) {
        break;
      }
      done += piece;
      if (done == length) break;
      Begin();
    }
  } catch (const std::exception&) {
    call_.reset();
  }
  return done;
}

}  // namespace gpussl
