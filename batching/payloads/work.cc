#include "batching/payloads/work.h"

namespace gpussl::api {

std::shared_ptr<Work> Work::Of(Slice slice, Kind kind) {
  slice.weight = 0;
  for (size_t i = slice.first; i < slice.end; ++i) {
    slice.weight += WeightOf(slice.job->payload.messages[i], kind);
  }
  return std::make_shared<Work>(std::move(slice), kind);
}

uint64_t Work::Depth() {
  const std::lock_guard lock(mutex_);
  return std::min(left_.weight, weight_ - left_.weight);
}

Slice Work::TakeFront(uint64_t weight, Duration latency) {
  const std::lock_guard lock(mutex_);
  if (!left_.job) return {};
  if (taken_by_cpu_ != 0 && latency != 0ns) {
    const double to_go = static_cast<double>(left_.weight) / static_cast<double>(taken_by_cpu_);
    if (to_go * (Clock::now() - cpu_began_) < latency) return {};
  }
  const size_t first = left_.first;
  uint64_t taken = 0;
  while (left_.first < left_.end && taken < weight) {
    taken += WeightOf(left_.job->payload.messages[left_.first++], kind_);
  }
  return Cut(first, left_.first, taken);
}

Slice Work::TakeBack(uint64_t weight, bool to_the_end) {
  const std::lock_guard lock(mutex_);
  const size_t end = left_.end;
  uint64_t taken = 0;
  while (left_.first < left_.end && taken < weight) {
    taken += WeightOf(left_.job->payload.messages[--left_.end], kind_);
  }
  if (taken_by_cpu_ == 0) cpu_began_ = Clock::now();
  if (to_the_end) taken_by_cpu_ += taken;
  return Cut(left_.end, end, taken);
}

Slice Work::Cut(size_t first, size_t end, uint64_t weight) {
  left_.weight -= weight;
  return {left_.first == left_.end ? std::move(left_.job) : left_.job, first, end, weight};
}

}  // namespace gpussl::api
