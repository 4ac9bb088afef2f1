#include "batching/calls/executors/wakers.h"

#include <algorithm>

#include "batching/common/system/threads.h"

namespace gpussl {
namespace {

constexpr size_t kShare = 8;  // Wake-ups that are worth waking a helper for.
constexpr int kCoresPerHelper = 5;
constexpr int kMaxHelpers = 4;

void NotifyAll(std::vector<Caller>& answered) {
  for (const Caller& caller : answered) caller.endpoint->Notify(caller);
  answered.clear();
}

}  // namespace

Wakers::Wakers() : max_helpers_(std::min(CountProcessCores() / kCoresPerHelper, kMaxHelpers)) {
  helpers_.reserve(max_helpers_);
}

Wakers::~Wakers() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Wakers::Wake(std::vector<Caller>& answered) {
  std::erase_if(answered, [](const Caller& caller) {
    if (!caller.is_waiting) caller.endpoint->Notify(caller);
    return !caller.is_waiting;
  });
  if (answered.size() < kShare || !HandOver(answered)) NotifyAll(answered);
}

bool Wakers::HandOver(std::vector<Caller>& answered) {
  if (helpers_.size() < max_helpers_) {
    try {
      helpers_.push_back(StartThread("gpussl-wake", [this] { Help(); }));
    } catch (const std::system_error&) {
      max_helpers_ = helpers_.size();
    }
  }
  if (helpers_.empty()) return false;

  std::unique_lock lock(mutex_);
  std::ranges::move(answered, std::back_inserter(queue_));
  answered.clear();
  const bool idle = idle_helpers_ != 0;
  lock.unlock();
  if (idle) work_.notify_one();
  return true;
}

void Wakers::Help() {
  std::vector<Caller> share;
  share.reserve(kShare);
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_helpers_;
    work_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    --idle_helpers_;
    if (queue_.empty()) return;
    for (; !queue_.empty() && share.size() < kShare; queue_.pop_front()) {
      share.push_back(std::move(queue_.front()));
    }
    const bool recruit = queue_.size() >= kShare && idle_helpers_ != 0;
    lock.unlock();
    if (recruit) work_.notify_one();
    NotifyAll(share);
    lock.lock();
  }
}

}  // namespace gpussl
