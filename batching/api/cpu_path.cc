#include "batching/api/cpu_path.h"

#include <algorithm>

#include "batching/api/cpu_bulk.h"
#include "batching/api/message.h"

namespace gpussl::api {
namespace {

constexpr uint64_t kLongestPiece = 1 << 30;  // OpenSSL's lengths are ints.
// A worker takes about this much at a time, counting each message as a little more than its length.
constexpr uint64_t kSliceBytes = 256 << 10;
constexpr uint64_t kMessageBytes = 512;

// A Slice finishes messages, and counts them when it ends.
class Slice {
 public:
  Slice(Counters& counters, CpuReason reason) : counters_(counters), reason_(reason) {}
  Slice(const Slice&) = delete;
  Slice& operator=(const Slice&) = delete;
  ~Slice() {
    for (const Algorithm algorithm : {kAes, kHmac}) {
      counters_[algorithm].reasons[static_cast<size_t>(reason_)].Add(done_[algorithm]);
    }
  }

  void Finish(Progress& progress) {
    if (!progress.job().on_host()) return progress.Fail(GPUSSL_DEVICE_ERROR);
    Wiped<bulk::KeyMaterial> key;
    progress.FillKey(key);
    while (!progress.Advance(cpu_.Run(progress.NextTask(kLongestPiece), key))) {
    }
    ++done_[AlgorithmOf(progress.message())];
  }

 private:
  Counters& counters_;
  const CpuReason reason_;
  CpuBulk cpu_;
  uint64_t done_[kAlgorithmNames.size()] = {};
};

size_t EndOfSlice(const gpussl_payload& payload, size_t first) {
  for (uint64_t bytes = 0; first < payload.count && bytes < kSliceBytes; ++first) {
    bytes += payload.messages[first].input_length + kMessageBytes;
  }
  return first;
}

}  // namespace

void CpuPath::Take(std::shared_ptr<Job> job, size_t first, CpuReason reason) {
  size_t slices = 0;
  for (size_t at = first; at < job->payload.count && slices < workers_.most(); ++slices) {
    at = EndOfSlice(job->payload, at);
  }
  const auto step = [&counters = counters_, job = std::move(job), reason,
                     next = std::make_shared<std::atomic<size_t>>(first)] {
    size_t start = *next;
    size_t end = 0;
    do {
      end = EndOfSlice(job->payload, start);
    } while (!next->compare_exchange_weak(start, end));
    Slice slice(counters, reason);
    for (size_t i = start; i < end; ++i) {
      if (IsRsa(job->payload.messages[i])) continue;
      Progress progress(job, i);
      slice.Finish(progress);
    }
    return end < job->payload.count;
  };
  workers_.Post(step, slices);
}

void CpuPath::Take(std::vector<Progress> begun, CpuReason reason) {
  if (begun.empty()) return;
  workers_.Post([&counters = counters_, reason,
                 all = std::make_shared<std::vector<Progress>>(std::move(begun))] {
    Slice slice(counters, reason);
    for (Progress& progress : *all) slice.Finish(progress);
    return false;
  });
}

}  // namespace gpussl::api
