#include "batching/api/rsa_path.h"

#include <openssl/err.h>

#include <algorithm>
#include <deque>
#include <ranges>

#include "batching/api/message.h"
#include "batching/api/rsa_padding.h"
#include "batching/api/validation.h"
#include "batching/client/rsa_call.h"
#include "cuda/wiped.h"

namespace gpussl::api {
namespace {

constexpr size_t kCpuSlice = 4;
constexpr size_t kLargestSlice = 512;
constexpr size_t kInFlight = kChannelSlots * 3 / 4;  // Leaves room for keys.

class Operation {
 public:
  Operation(const Job& job, size_t index, Buffers& buffers)
      : job_(job),
        index_(index),
        buffers_(buffers),
        key_(*job.rsa_keys.at(message().rsa_key)),
        memory_(3 * key_.modulus.size()) {}

  void Start(std::optional<CpuReason> why_cpu) {
    why_cpu_ = why_cpu;
    const std::span<uint8_t> input = spare().first(message().input_length);
    if (!Copy(input, job_.InputOf(index_), input.data(), job_.places.input)) return;
    if (!EncodeBlock(message(), key_, input, encoded())) {
      result() = {0, GPUSSL_BAD_INPUT};
      why_cpu_ = CpuReason::kBadInput;
      return;
    }
    started_ = true;
    if (why_cpu_) return;
    call_.emplace(key_.gateway->Get(), Offload::kAlways, key_.on_device, /*in_job=*/false);
    submitted_ = call_->for_device() && call_->Submit(key_.numbers, encoded(), nullptr);
  }

  void Wait() const {
    if (submitted_ && !call_->IsOver()) call_->SleepUntilOver();
  }

  void Finish(AlgorithmCounters& counters) {
    Wait();
    const bool on_device = submitted_ && call_->Collect(raised());
    if (on_device) {
      counters.RecordDevice(call_->batch(), Clock::now() - job_.submitted);
    } else {
      counters.RecordCpu((call_ ? call_->why_cpu() : why_cpu_).value_or(CpuReason::kDeviceError));
    }
    if (!started_ || (!on_device && !RaiseOnCpu())) return;

    const std::span<uint8_t> output = spare().first(OutputSize(message(), &key_));
    std::ranges::fill(output, 0);
    const gpussl_result decoded = DecodeBlock(message(), key_, encoded(), raised(), output);
    if (Copy(output, output.data(), job_.OutputOf(index_), job_.places.output)) result() = decoded;
  }

 private:
  [[nodiscard]] const gpussl_message& message() const { return job_.payload.messages[index_]; }
  [[nodiscard]] gpussl_result& result() const { return job_.payload.results[index_]; }
  std::span<uint8_t> Third(size_t i) {
    return std::span(memory_).subspan(i * key_.modulus.size(), key_.modulus.size());
  }
  std::span<uint8_t> encoded() { return Third(0); }
  std::span<uint8_t> raised() { return Third(1); }
  std::span<uint8_t> spare() { return Third(2); }

  bool Copy(std::span<uint8_t> ours, const uint8_t* from, uint8_t* to, bulk::Memory theirs) try {
    if (theirs == bulk::Memory::kDevice) {
      buffers_.Copy(to, from, ours.size());
    } else {
      std::copy_n(from, ours.size(), to);
    }
    return true;
  } catch (const DeviceError&) {
    result() = {0, GPUSSL_DEVICE_ERROR};
    return false;
  }

  bool RaiseOnCpu() {
    const auto size = static_cast<int>(key_.modulus.size());
    if (RSA_private_encrypt(size, encoded().data(), raised().data(), key_.rsa.get(),
                            RSA_NO_PADDING) == size) {
      return true;
    }
    ERR_clear_error();
    result() = {0, GPUSSL_BAD_INPUT};
    return false;
  }

  const Job& job_;
  const size_t index_;
  Buffers& buffers_;
  RsaKey& key_;
  WipedBytes memory_;
  std::optional<CpuReason> why_cpu_;
  std::optional<RsaCall> call_;
  bool started_ = false;
  bool submitted_ = false;
};

// EndOfSlice passes `count` RSA messages.
size_t EndOfSlice(const gpussl_payload& payload, size_t first, size_t count) {
  for (; first < payload.count && count != 0; ++first)
    count -= IsRsa(payload.messages[first]) ? 1 : 0;
  return first;
}

}  // namespace

void RsaPath::Take(std::shared_ptr<Job> job, size_t count, std::optional<CpuReason> why_cpu) {
  const size_t threads = workers_.most();
  const size_t most = why_cpu ? kCpuSlice : std::min(kInFlight / threads, kLargestSlice);
  const size_t size = std::clamp<size_t>(count / threads, why_cpu ? 1 : most / 4, most);
  const auto step = [&buffers = buffers_, &counters = counters_[kRsa], job = std::move(job), size,
                     why_cpu, next = std::make_shared<std::atomic<size_t>>(0)] {
    size_t start = *next;
    size_t end = 0;
    do {
      end = EndOfSlice(job->payload, start, size);
    } while (!next->compare_exchange_weak(start, end));

    std::deque<Operation> operations;
    for (size_t i = start; i < end; ++i) {
      if (IsRsa(job->payload.messages[i])) operations.emplace_back(*job, i, buffers).Start(why_cpu);
    }
    if (operations.empty()) return false;
    operations.back().Wait();  // One sleep then serves nearly all.
    AlgorithmCounters counted = {};
    for (Operation& operation : operations) operation.Finish(counted);
    counters.AddAll(counted);
    return end < job->payload.count;
  };
  workers_.Post(step, std::min(threads, (count + size - 1) / size));
}

}  // namespace gpussl::api
