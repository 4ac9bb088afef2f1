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
    const Operation& operation = message.operation();
    if (operation.on_cpu(message, cipher_)) {
      ++done_[operation.algorithm];
    } else {
      counters_[operation.algorithm].RecordCpu(CpuReason::kBadInput);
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
    Wiped<Progress> message = Progress(*slice.submission, i);
    if (message.operation().family == slice.family) finisher.Finish(message);
  }
}

void FinishOnCpu(Progress& message, CpuReason reason, Counters& counters) noexcept {
  Finisher(counters, reason).Finish(message);
}

}  // namespace gpussl::payloads
