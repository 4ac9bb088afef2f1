// Where the updates of one cipher or MAC context run.
#pragma once

#include <algorithm>
#include <optional>

#include "batching/calls/client/bulk_call.h"
#include "provider/instance.h"
#include "provider/waiting.h"

namespace gpussl {

// An UpdateGate turns nearly every update away from the device in a few instructions, and counts
// those in groups.
class UpdateGate {
 public:
  UpdateGate(Routing& routing, Algorithm algorithm);
  UpdateGate(const UpdateGate& other) : UpdateGate(other.routing_, other.algorithm_) {}
  UpdateGate& operator=(const UpdateGate&) = delete;
  ~UpdateGate() { Report(); }

  [[nodiscard]] Routing& routing() const { return routing_; }

  // PassesBy counts most updates of under 8 KiB as the CPU's, with one addition. If it returns
  // false, ask Admits.
  [[nodiscard]] bool PassesBy(size_t length) {
    if (length >= passes_below_) return false;
    uint8_t& count = passed_[length >= kLeastBytes ? 1 : 0];
    if (count == UINT8_MAX) return false;
    ++count;
    return true;
  }

  // Admits returns whether an update is for a DeviceUpdate. If not, it has been counted.
  [[nodiscard]] bool Admits(size_t length, bulk::Op op) noexcept;

  // CountAgain counts an update if that takes no report. If it returns false, call Count.
  [[nodiscard]] bool CountAgain(CpuReason reason, size_t length) {
    if (reason != reason_ || weight_ >= kReportAt) return false;
    ++count_;
    weight_ += kLeastBytes + length;
    return true;
  }
  void Count(CpuReason reason, size_t length) noexcept;

 private:
  static constexpr size_t kLeastBytes = 1024;
  static constexpr size_t kReportAt = 256 * kLeastBytes;

  [[nodiscard]] CpuReason why_large() const {
    return why_small_ == CpuReason::kSmallInput ? CpuReason::kCpuQuicker : why_small_;
  }
  void Report() noexcept;

  Routing& routing_;
  const Algorithm algorithm_;
  const CpuReason why_small_;
  CpuReason reason_ = why_small_;
  uint8_t passed_[2] = {};  // Of under kLeastBytes, and of more.
  uint32_t count_ = 0;
  size_t weight_ = 0;
  const size_t passes_below_;
};

// A DeviceUpdate is an update that its gate has admitted. It throws nothing: whatever goes wrong
// leaves the work to the CPU.
class DeviceUpdate {
 public:
  DeviceUpdate(Routing& routing, bulk::Op op) noexcept : routing_(routing), op_(op) { Begin(); }

  [[nodiscard]] bool for_device() const { return call_ && (*call_)->for_device(); }

  // RunOnDevice takes whole blocks, a request at a time, and returns how many bytes it got through.
  // `request.chain` follows them. `out` is null for HMAC.
  [[nodiscard]] size_t RunOnDevice(BulkRequest& request, const uint8_t* in, uint8_t* out,
                                   size_t length) noexcept;

  // RunOnCpu does the whole update or what is left of it, and counts that if the device should
  // have.
  int RunOnCpu(size_t length, const auto& operation) {
    return call_ && !for_device() ? (*call_)->RunOnCpu(length, operation) : operation();
  }

 private:
  void Begin() noexcept;

  Routing& routing_;
  const bulk::Op op_;
  std::optional<WaitingCall<BulkCall>> call_;
};

}  // namespace gpussl
