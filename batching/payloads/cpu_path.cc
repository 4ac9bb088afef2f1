#include "batching/payloads/cpu_path.h"

#include <algorithm>

#include "batching/payloads/cpu_bulk.h"
#include "batching/payloads/message.h"

namespace gpussl::api {
namespace {

constexpr uint64_t kLongestPiece = 1 << 30;  // OpenSSL's lengths are ints.
constexpr uint64_t kSliceWeight = 256 << 10;

// A Finisher finishes messages, and counts them when it ends.
class Finisher {
 public:
  Finisher(Counters& counters, CpuReason reason) : counters_(counters), reason_(reason) {}
  Finisher(const Finisher&) = delete;
  Finisher& operator=(const Finisher&) = delete;
  ~Finisher() {
    for (const Algorithm algorithm : {kAes, kHmac}) {
      counters_[algorithm].reasons[static_cast<size_t>(reason_)].Add(done_[algorithm]);
    }
  }

  void Finish(Progress& progress) {
    if (!progress.job().on_host()) return progress.Fail(GPUSSL_DEVICE_ERROR);
    Wiped<bulk::KeyMaterial> key;
    progress.FillKey(key);
    Wiped<bulk::Task> task;
    do {
      progress.NextTask(kLongestPiece, task);
    } while (!progress.Advance(cpu_.Run(task, key)));
    ++done_[AlgorithmOf(progress.message())];
  }

 private:
  Counters& counters_;
  const CpuReason reason_;
  CpuBulk cpu_;
  uint64_t done_[kAlgorithmNames.size()] = {};
};

}  // namespace

void CpuPath::Take(const std::shared_ptr<Work>& work, CpuReason reason, size_t most_threads) {
  const auto step = [&counters = counters_, work, reason] {
    const Slice slice = work->TakeBack(kSliceWeight);
    if (!slice.job) return false;
    Finisher finisher(counters, reason);
    for (size_t i = slice.first; i < slice.end; ++i) {
      if (IsRsa(slice.job->payload.messages[i])) continue;
      Wiped<Progress> progress = Progress(*slice.job, i);
      finisher.Finish(progress);
    }
    return true;
  };
  workers_.Post(step, std::min({1 + work->weight() / kSliceWeight, workers_.most(), most_threads}));
}

void CpuPath::Take(std::vector<Pending> begun, CpuReason reason) {
  if (begun.empty()) return;
  workers_.Post([&counters = counters_, reason,
                 all = std::make_shared<std::vector<Pending>>(std::move(begun))] {
    Finisher finisher(counters, reason);
    for (Pending& pending : *all) finisher.Finish(pending.progress);
    return false;
  });
}

}  // namespace gpussl::api
