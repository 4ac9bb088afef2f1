#include "batching/payloads/wide_lane.h"

#include <algorithm>

#include "batching/common/system/private_context.h"

namespace gpussl::api {
namespace {

// A launch is overdue after the deadline and this many times what a lone job takes.
constexpr int kPatience = 128;

}  // namespace

WideLane::WideLane(WideDevice& device, int stream, Duration deadline, Buffers& buffers,
                   AlgorithmCounters& counters)
    : device_(device),
      stream_(stream),
      deadline_(deadline),
      buffers_(buffers),
      counters_(counters) {}

bool WideLane::Run(const Slice& slice) {
  for (std::vector<Entry>& entries : by_size_) entries.clear();
  bool all = true;
  const RsaKey* last = nullptr;
  std::optional<WideDevice::Loaded> loaded;
  for (size_t i = slice.first; i < slice.end; ++i) {
    if (!IsRsa(slice.job->payload.messages[i])) continue;
    const RsaMessage message(*slice.job, i, buffers_);
    if (std::exchange(last, &message.key()) != &message.key()) loaded = device_.Load(message.key());
    if (loaded) by_size_[loaded->size].push_back({message, *loaded});
    all = all && loaded;
  }
  for (std::vector<Entry>& entries : by_size_) {
    if (entries.empty()) continue;
    AlgorithmCounters counted = {};
    RunOneSize(entries, *slice.job, counted);
    counters_.AddAll(counted);
  }
  return all;
}

void WideLane::RunOneSize(std::vector<Entry>& entries, const Job& job, AlgorithmCounters& counted) {
  const int size = entries[0].key.size;
  const auto& latency = device_.info().latency[size];
  const bool wide = latency[static_cast<int>(rsa::Plan::kWide)] != 0ns;
  launch_ = {.size = size, .plan = wide ? rsa::Plan::kWide : rsa::Plan::kThroughput};
  const std::span<rsa::Job> jobs = device_.jobs(stream_);
  Wiped<std::array<uint8_t, rsa::kMaxModulusBytes>> spare;

  for (const Entry& entry : entries) {
    rsa::Job& slot = jobs[launch_.count];
    const std::span<uint8_t> input = BytesOf(slot.input, size);
    std::ranges::fill(input, 0);
    if (!entry.message.Encode(input.last(entry.message.size()), spare)) {
      Wipe(input.data(), input.size());
      counted.RecordCpu(CpuReason::kBadInput);
      continue;
    }
    slot.verdict = rsa::kPending;
    slot.key = entry.key.index;
    launch_.exponent_limbs = std::max(launch_.exponent_limbs, entry.key.exponent_limbs);
    entries[launch_.count++] = entry;
    blinding_.Draw(std::span(slot.blinding).first(rsa::PrimeLimbs(size)));
  }
  if (launch_.count == 0) return;

  device_.Start(stream_, launch_);
  in_flight_ = true;
  const Duration patience = deadline_ + kPatience * latency[static_cast<int>(launch_.plan)];
  if (!device_.Await(stream_, launch_, Clock::now() + patience)) {
    throw DeviceError("the device did not answer in time");
  }
  in_flight_ = false;

  uint64_t passed = 0;
  for (int i = 0; i < launch_.count; ++i) {
    const RsaMessage& message = entries[i].message;
    const std::span<uint8_t> encoded = BytesOf(jobs[i].input, size).last(message.size());
    const std::span<uint8_t> raised = BytesOf(jobs[i].output, size).last(message.size());
    message.key().on_device.RecordCheck(jobs[i].verdict == rsa::kPassed);
    if (jobs[i].verdict == rsa::kPassed) {
      ++passed;
      message.Decode(encoded, raised, spare);
    } else {
      counted.RecordCpu(CpuReason::kFailedCheck);
      message.FinishOnCpu(encoded, raised, spare);
    }
  }
  counted.RecordDevice(launch_.count, Clock::now() - job.submitted, passed);
  WipeJobs();
}

bool WideLane::IsFree() {
  try {
    if (in_flight_ && !device_.Await(stream_, launch_, Clock::now() + 10ms)) return false;
  } catch (const DeviceError&) {
    // The launch has ended.
  }
  in_flight_ = false;
  WipeJobs();
  return true;
}

void WideLane::WipeJobs() {
  for (rsa::Job& job : device_.jobs(stream_).first(std::exchange(launch_.count, 0))) {
    WipeJob(job, launch_.size);
  }
}

}  // namespace gpussl::api
