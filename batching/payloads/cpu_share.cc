#include "batching/payloads/cpu_share.h"

namespace gpussl::payloads {
namespace {

// A Finisher finishes messages, and counts them when it ends.
class Finisher {
 public:
  Finisher(Counters& counters, CpuReason reason) : counters_(counters), reason_(reason) {}
  Finisher(const Finisher&) = delete;
  Finisher& operator=(const Finisher&) = delete;
  ~Finisher() {
    for (size_t i = 0; i < done_.size(); ++i) {
      if (done_[i] != 0) counters_[i].reasons[static_cast<size_t>(reason_)].Add(done_[i]);
    }
  }

  void Finish(Progress& message) noexcept try {
    AlgorithmCounters& counters = counters_[message.algorithm()];
    if (!message.operation().on_cpu(message, cipher_)) {
      const bool is_keys_fault = message.result().status == GPUSSL_BAD_KEY;
      counters.RecordCpu(is_keys_fault ? CpuReason::kKeyInvalid : CpuReason::kBadInput);
    } else if (reason_ == CpuReason::kNoKernel) {
      counters.RecordCpu(message.key().twin().kind().why_cpu_only.value_or(reason_));
    } else {
      ++done_[message.algorithm()];
    }
  } catch (const DeviceError&) {
    message.Fail(GPUSSL_DEVICE_ERROR);
  } catch (const std::exception&) {
    message.Fail(GPUSSL_NO_RESOURCES);
  }

 private:
  Counters& counters_;
  const CpuReason reason_;
  CipherContext cipher_;
  std::array<uint64_t, kAlgorithmNames.size()> done_ = {};
};

}  // namespace

void FinishOnCpu(const Slice& slice, CpuReason reason, Counters& counters) noexcept {
  Finisher finisher(counters, reason);
  for (size_t i = slice.first; i < slice.end; ++i) {
    if (FamilyOf(slice.submission->MessageAt(i)) != slice.family) continue;
    Wiped<Progress> message = Progress(*slice.submission, slice.submission->IndexAt(i));
    finisher.Finish(message);
  }
}

void FinishOnCpu(Progress& message, CpuReason reason, Counters& counters) noexcept {
  Finisher(counters, reason).Finish(message);
}

}  // namespace gpussl::payloads
