#include "batching/payloads/wide_path.h"

#include <algorithm>

#include "batching/common/devices/open.h"
#include "batching/common/system/threads.h"

namespace gpussl::api {

WidePath::~WidePath() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (first_.joinable()) first_.join();
}

void WidePath::Take(const std::shared_ptr<Work>& work) {
  std::unique_lock lock(mutex_);
  // Results are checked, so the next payload can itself be the probe.
  failed_ = failed_ && !backoff_.IsDue(Clock::now());
  try {
    if (!failed_ && !first_.joinable()) {
      first_ = StartThread("gpussl-wide", [this] { Open(); });
      serving_ = 1;
    }
  } catch (const std::system_error&) {
    failed_ = true;
  }
  if (!failed_ && serving_ != 0) {
    queue_.push_back(work);
    return changed_.notify_all();
  }
  lock.unlock();
  if (work->Abandon()) around_.fallback.Take(work, std::nullopt);
}

void WidePath::Open() {
  const cpu_set_t near = MoveNear(placement_.number, placement_.cores);
  while (!device_ && Next()) {
    try {
      device_ = std::make_shared<WideDevice>(around_.open(placement_.number, RsaUse::kPayloads),
                                             position_);
    } catch (const std::exception&) {
      GiveUp();
    }
  }
  if (!device_) return;
  try {
    for (int stream = 1; stream < device_->info().streams; ++stream) {
      const std::lock_guard lock(mutex_);
      lanes_.reserve(stream);
      lanes_.push_back(StartThread("gpussl-wide", [this, stream, near] {
        MoveTo(near);
        Serve(stream);
      }));
      ++serving_;
    }
  } catch (const std::exception&) {
    // The threads that there are will do it.
  }
  Serve(0);
  for (std::thread& lane : lanes_) lane.join();
}

void WidePath::Serve(int stream) {
  WideLane lane(*device_, stream, around_.deadline, around_.buffers, around_.counters);
  const DeviceInfo& info = device_->info();
  while (const std::shared_ptr<Work> work = Next()) {
    constexpr uint64_t kWholeBlocks = 64;
    const uint64_t share = (work->weight() / info.streams / kWholeBlocks + 1) * kWholeBlocks;
    Slice slice = work->TakeFront(std::min<uint64_t>(share, info.max_batch));
    if (!slice.job) {
      Drop(work);
      continue;
    }
    bool failed = false;
    try {
      const Duration start = ThreadCpuTime();
      const bool all = lane.Run(slice);
      work->padding_ns += (ThreadCpuTime() - start).count();
      work->done_on_devices += slice.weight;
      if (all) continue;
    } catch (const std::exception&) {
      failed = true;
    }
    std::unique_lock lock(mutex_);
    serving_ -= failed ? 1 : 0;
    lock.unlock();
    if (failed) GiveUp();
    try {
      around_.fallback.Take(std::make_shared<Work>(std::move(slice), Kind::kRsa), std::nullopt);
    } catch (const std::bad_alloc&) {
      // Messages that were dropped keep the status that they started with.
    }
    while (failed && !lane.IsFree()) {
    }
    lock.lock();
    serving_ += failed ? 1 : 0;
  }
}

std::shared_ptr<Work> WidePath::Next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
  if (queue_.empty()) return nullptr;
  std::ranges::rotate(queue_, queue_.begin() + 1);  // Payloads take turns.
  return queue_.back();
}

void WidePath::Drop(const std::shared_ptr<Work>& work) {
  const std::lock_guard lock(mutex_);
  std::erase(queue_, work);
}

void WidePath::GiveUp() {
  const std::lock_guard lock(mutex_);
  failed_ = true;
  for (; !queue_.empty(); queue_.pop_front()) {
    try {
      if (queue_.front()->Abandon()) around_.fallback.Take(queue_.front(), std::nullopt);
    } catch (const std::bad_alloc&) {
      // As above.
    }
  }
}

}  // namespace gpussl::api
