#include "batching/payloads/held_share.h"

#include <algorithm>
#include <vector>

#include "batching/calls/client/held_pipeline.h"
#include "batching/payloads/key_message.h"

namespace gpussl::payloads {
namespace {

// A few times what a thread keeps in flight. More would hold up an exit while a core signs them.
constexpr size_t kLongestSlice = 1024;
constexpr size_t kMostBytesAtOnce = 4 << 20;  // But for the last message.

using Job = HeldPipeline::Job;

// The request and then its answer lie in the same place.
size_t RoomFor(const KeyMessage& message) {
  return std::max(message.encoded_bytes(), message.answer_bytes());
}

// Neighbours mostly share a launch, and so are counted together.
void Count(std::span<const Job> jobs, Duration latency, AlgorithmCounters& counters) {
  while (!jobs.empty()) {
    const Job& first = jobs.front();
    const auto is_alike = [&first](const Job& job) {
      return job.outcome == first.outcome && job.why_cpu == first.why_cpu &&
             job.batch == first.batch;
    };
    const size_t alike = std::ranges::find_if_not(jobs, is_alike) - jobs.begin();
    if (first.outcome == Outcome::kDone && first.why_cpu) {
      counters.reasons[static_cast<size_t>(*first.why_cpu)].Add(alike);
    } else if (first.outcome == Outcome::kDone) {
      counters.RecordDevice(std::max(first.batch, 1U), latency, alike);
    }
    jobs = jobs.subspan(alike);
  }
}

// One call on the daemon, with messages of one key.
class Exchange {
 public:
  Exchange(std::span<Progress> messages, size_t bytes, AlgorithmCounters& counters)
      : messages_(messages), memory_(bytes), counters_(counters) {
    jobs_.reserve(messages.size());
    sent_.reserve(messages.size());
  }

  void Run() {
    Encode();
    const Submission& submission = messages_.front().submission();
    EngineKey& key = messages_.front().key();
    const EngineKey::Holder& holder = key.holder();
    const std::string trouble = holder.daemon->Run(key.state(), holder.tag, jobs_, holder.offload);
    Count(jobs_, Clock::now() - submission.submitted, counters_);
    for (size_t i = 0; i < jobs_.size(); ++i) Finish(*sent_[i], jobs_[i], trouble);
  }

 private:
  void Encode() {
    std::span<uint8_t> left = memory_;
    for (Progress& message : messages_) {
      const KeyMessage coded(message);
      const std::span<uint8_t> room = left.first(RoomFor(coded));
      left = left.subspan(room.size());
      const std::span<uint8_t> encoded = room.first(coded.encoded_bytes());
      if (coded.Encode(encoded)) {
        jobs_.push_back({.request = coded.RequestFor(encoded), .output = room});
        sent_.push_back(&message);
      } else {
        RefuseInput(message);
      }
    }
  }

  void RefuseInput(Progress& message) {
    message.Fail(GPUSSL_BAD_INPUT);
    counters_.RecordCpu(CpuReason::kBadInput);
  }

  void Finish(Progress& message, const Job& job, const std::string& trouble) {
    const KeyMessage coded(message);
    if (job.outcome == Outcome::kDone && job.size == coded.answer_bytes()) {
      coded.Finish(job.output.first(job.size), spare_);
    } else if (job.outcome == Outcome::kBadInput) {
      RefuseInput(message);
    } else {
      std::string_view cause = trouble;
      if (job.outcome == Outcome::kDone) {
        cause = "the daemon's answer has the wrong length";
      } else if (trouble.empty() || job.outcome == Outcome::kSignOnly) {
        cause = InWords(job.outcome);
      }
      message.submission().completion->NoteCause(message.index(),
                                                 message.key().holder().Explain(cause));
      message.Fail(GPUSSL_DAEMON_ERROR);
    }
  }

  const std::span<Progress> messages_;
  WipedBytes memory_;
  AlgorithmCounters& counters_;
  std::vector<Job> jobs_;
  std::vector<Progress*> sent_;  // By job.
  Wiped<OutputRoom> spare_;
};

void FinishAll(std::span<Progress> messages, Counters& counters) {
  const auto key_of = [](const Progress& message) { return &message.key(); };
  if (!std::ranges::is_sorted(messages, {}, key_of)) std::ranges::stable_sort(messages, {}, key_of);
  while (!messages.empty()) {
    size_t count = 0;
    size_t bytes = 0;
    while (count < messages.size() && key_of(messages[count]) == key_of(messages.front()) &&
           bytes < kMostBytesAtOnce) {
      bytes += RoomFor(KeyMessage(messages[count++]));
    }
    Exchange(messages.first(count), bytes, counters[messages.front().algorithm()]).Run();
    messages = messages.subspan(count);
  }
}

}  // namespace

uint64_t HeldSliceWeight(size_t messages, size_t threads) {
  return kKeyWeight * std::min((messages + threads - 1) / threads, kLongestSlice);
}

void FinishThroughDaemon(const Slice& slice, Counters& counters) noexcept {
  std::vector<Progress> messages;
  try {
    messages.reserve(slice.weight / kKeyWeight);
    for (size_t i = slice.first; i < slice.end; ++i) {
      if (FamilyOf(slice.submission->MessageAt(i)) != kHeldFamily) continue;
      messages.emplace_back(*slice.submission, slice.submission->IndexAt(i));
    }
    FinishAll(messages, counters);
  } catch (const DeviceError&) {
    for (Progress& message : messages) {
      if (message.fate() == Fate::kOpen) message.Fail(GPUSSL_DEVICE_ERROR);
    }
  } catch (const std::exception&) {
    // Those that are not finished keep the status that they started with.
  }
}

}  // namespace gpussl::payloads
