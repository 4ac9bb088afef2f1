#include "batching/payloads/rsa_path.h"

#include <algorithm>
#include <deque>

#include "batching/calls/client/rsa_call.h"
#include "batching/payloads/rsa_message.h"
#include "cuda/base/wiped.h"

namespace gpussl::api {
namespace {

constexpr size_t kCpuSlice = 4;
constexpr size_t kLargestSlice = 512;
constexpr size_t kInFlight = kChannelSlots * 3 / 4;  // Leaves room for keys.

constexpr int kLeastShare = 20;  // The CPU assists if it adds one part in this many.

class Operation {
 public:
  Operation(const RsaMessage& message, std::optional<CpuReason> why_cpu)
      : message_(message), memory_(3 * message.size()), why_cpu_(why_cpu) {
    encoded_ = message.Encode(encoded(), spare());
    if (!encoded_) why_cpu_ = CpuReason::kBadInput;
    if (why_cpu_) return;
    RsaKey& key = message.key();
    call_.emplace(key.gateway->Get(), Offload::kAlways, key.on_device, /*in_job=*/false);
    submitted_ = call_->for_device() && call_->Submit(key.numbers, encoded(), nullptr);
  }

  void Wait() const {
    if (submitted_ && !call_->IsOver()) call_->SleepUntilOver();
  }

  void Finish(AlgorithmCounters& counters, Time submitted) {
    Wait();
    if (submitted_ && call_->Collect(raised())) {
      counters.RecordDevice(call_->batch(), Clock::now() - submitted);
      return message_.Decode(encoded(), raised(), spare());
    }
    counters.RecordCpu((call_ ? call_->why_cpu() : why_cpu_).value_or(CpuReason::kDeviceError));
    if (encoded_) message_.FinishOnCpu(encoded(), raised(), spare());
  }

 private:
  std::span<uint8_t> Third(size_t i) {
    return std::span(memory_).subspan(i * message_.size(), message_.size());
  }
  std::span<uint8_t> encoded() { return Third(0); }
  std::span<uint8_t> raised() { return Third(1); }
  std::span<uint8_t> spare() { return Third(2); }

  const RsaMessage message_;
  WipedBytes memory_;
  std::optional<CpuReason> why_cpu_;
  std::optional<RsaCall> call_;
  bool encoded_ = false;
  bool submitted_ = false;
};

}  // namespace

void RsaPath::Take(const std::shared_ptr<Work>& work, std::optional<CpuReason> why_cpu) {
  const size_t threads = workers_.most();
  const size_t most =
      why_cpu ? kCpuSlice : std::clamp<size_t>(kInFlight / threads, 4, kLargestSlice);
  const size_t size = std::clamp<size_t>(work->weight() / threads, why_cpu ? 1 : most / 4, most);
  const auto step = [this, work, size, why_cpu] {
    const Slice slice = work->TakeBack(size);
    if (slice.job) Run(slice, why_cpu);
    return slice.job != nullptr;
  };
  workers_.Post(step, std::min(threads, (work->weight() + size - 1) / size));
}

void RsaPath::Assist(const std::shared_ptr<Work>& work, size_t threads) {
  const auto one = [this, work] {
    const Slice slice = work->TakeBack(1, /*to_the_end=*/false);
    if (slice.job) Run(slice, CpuReason::kShared);
    return slice.job != nullptr;
  };
  workers_.Post([this, work, threads, one, done = uint64_t{0}, began = Clock::now()]() mutable {
    const uint64_t on_devices = work->done_on_devices;
    if (on_devices <= work->weight() / 4 || done == 0) {
      ++done;
      return one();
    }
    // Padding comes in bursts, which need about twice the cores that it keeps busy.
    const size_t needed = 2 * Duration(work->padding_ns) / (Clock::now() - began);
    const size_t spare = threads - std::min(needed, threads);
    if (done * spare * kLeastShare >= on_devices) workers_.Post(one, spare);
    return false;
  });
}

void RsaPath::Run(const Slice& slice, std::optional<CpuReason> why_cpu) {
  std::deque<Operation> operations;
  for (size_t i = slice.first; i < slice.end; ++i) {
    if (!IsRsa(slice.job->payload.messages[i])) continue;
    const RsaMessage message(*slice.job, i, buffers_);
    if (!message.has_result()) operations.emplace_back(message, why_cpu);
  }
  if (operations.empty()) return;
  operations.back().Wait();  // One sleep then serves nearly all.
  AlgorithmCounters counted = {};
  for (Operation& operation : operations) operation.Finish(counted, slice.job->submitted);
  counters_[kRsa].AddAll(counted);
}

}  // namespace gpussl::api
