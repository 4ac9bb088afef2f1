// The part of the queue that the CPU's threads run.
#include <algorithm>

#include "batching/payloads/queue.h"

namespace gpussl::payloads {
namespace {

constexpr uint64_t kLightestSlice = 128 << 10;
constexpr uint64_t kHeaviestSlice = 512 << 10;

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

struct Queue::Chore {
  void Work() {
    for (size_t i = next++; i < count; i = next++) part(i);
  }

  const size_t count;
  const std::function<void(size_t)>& part;
  std::atomic<size_t> next = 0;
  size_t helpers = 0;
};

void Queue::Share(size_t count, const std::function<void(size_t)>& part) {
  Chore chore = {count, part};
  if (count <= 1) return chore.Work();
  std::unique_lock lock(mutex_);
  try {
    chores_.push_back(&chore);
    cpu_.Call(count - 1);
  } catch (const std::bad_alloc&) {
    // This thread does it all.
  }
  lock.unlock();
  chore.Work();
  lock.lock();
  std::erase(chores_, &chore);
  chore_done_.wait(lock, [&] { return chore.helpers == 0; });
}

bool Queue::DoChore(std::unique_lock<std::mutex>& lock) {
  if (chores_.empty()) return false;
  Chore& chore = *chores_.front();
  ++chore.helpers;
  cpu_.Call((chore.count - std::min<size_t>(chore.next, chore.count)) / (2 * chore.helpers));
  lock.unlock();
  chore.Work();
  lock.lock();
  std::erase(chores_, &chore);
  if (--chore.helpers == 0) chore_done_.notify_all();
  return true;
}

bool Queue::DoStray(std::unique_lock<std::mutex>& lock) {
  if (strays_.empty()) return false;
  {
    Stray stray = std::move(strays_.front());
    strays_.pop_front();
    cpu_.Call(strays_.size());
    lock.unlock();
    Finisher(counters_, stray.reason).Finish(stray.message.progress);
  }
  lock.lock();
  return true;
}

bool Queue::DoSlice(size_t seat, std::unique_lock<std::mutex>& lock) {
  const auto work =
      std::ranges::find_if(works_, [&](const Work& each) { return seat < each.cpu_threads; });
  if (work == works_.end()) return false;
  // Slices shrink towards the end, so that the threads finish together.
  const uint64_t left = work->left.weight;
  const uint64_t weight =
      std::clamp(left / (4 * work->cpu_threads), kLightestSlice, kHeaviestSlice);
  cpu_.Call((left - 1) / weight, work->cpu_threads);
  if (work->taken_by_cpu == 0) work->cpu_began = Clock::now();
  const CpuReason reason = work->why_cpu;
  {
    const Slice slice = Cut(work, weight, /*from_front=*/false);
    if (slice.weight != left) work->taken_by_cpu += slice.weight;
    lock.unlock();
    Finisher finisher(counters_, reason);
    for (size_t i = slice.first; i < slice.end; ++i) {
      Wiped<Progress> message = Progress(*slice.submission, i);
      if (message.operation().family == slice.family) finisher.Finish(message);
    }
  }
  lock.lock();
  return true;
}

void Queue::ServeCpu(size_t seat) {
  std::unique_lock lock(mutex_);
  do {
    cpu_.Arrive(seat);
  } while (DoChore(lock) || DoStray(lock) || DoSlice(seat, lock) || cpu_.Rest(seat, lock));
}

}  // namespace gpussl::payloads
