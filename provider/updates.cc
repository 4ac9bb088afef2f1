#include "provider/updates.h"

#include "batching/routing/bulk_trial.h"

namespace gpussl {

UpdateGate::UpdateGate(Routing& routing, Algorithm algorithm)
    : routing_(routing),
      algorithm_(algorithm),
      why_small_(!routing.usable                      ? CpuReason::kBadSetting
                 : routing.offload == Offload::kNever ? CpuReason::kNever
                                                      : CpuReason::kSmallInput) {}

// A thread that blocks never gains: its core does the update in a hundredth of the device's time.
bool UpdateGate::AdmitsLarge(size_t length, bulk::Op op) {
  const bool allowed = why_small_ == CpuReason::kSmallInput;
  if (allowed && routing_.offload == Offload::kAlways) return true;
  if (allowed && bulk::IsSerial(op) && length >= BulkTrial::kLeastBytes &&
      PausableContext() != nullptr) {
    return true;
  }
  Count(allowed ? CpuReason::kCpuQuicker : why_small_, length);
  return false;
}

void UpdateGate::Report() noexcept try {
  weight_ = 0;
  if (count_ != 0) routing_.gateway.Get().Tally(algorithm_, reason_, std::exchange(count_, 0));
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
