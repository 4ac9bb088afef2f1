// Threads that start when they are first wanted, and sleep when there is nothing for them.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "batching/common/system/threads.h"

namespace gpussl::payloads {

// Its owner's mutex guards a ThreadPool. The threads are numbered from 0.
class ThreadPool {
 public:
  // Each thread runs `serve`. `all_asleep` is notified when the last of them goes to sleep.
  ThreadPool(const char* name, size_t size, std::function<void(size_t number)> serve,
             std::condition_variable& all_asleep)
      : name_(name), serve_(std::move(serve)), all_asleep_(all_asleep), members_(size) {}

  [[nodiscard]] size_t size() const { return members_.size(); }
  [[nodiscard]] size_t awake() const { return awake_; }
  // waking counts the threads that have been woken, and have not yet looked for work.
  [[nodiscard]] size_t waking() const { return waking_; }

  // Wake wakes threads, from the first `among`, until `wanted` are waking. It wakes a few at most,
  // and those wake more. The lowest numbers come first: their streams share no hardware queue.
  void Wake(size_t wanted, size_t among = SIZE_MAX) noexcept {
    constexpr size_t kAtOnce = 4;
    wanted = std::min(wanted, waking_ + kAtOnce);
    among = std::min(among, size());
    for (size_t number = 0; number < among && waking_ < wanted && awake_ < size(); ++number) {
      Member& member = members_[number];
      if (member.is_awake) continue;
      if (!member.thread.joinable() && !Start(number)) return;
      member.is_awake = true;
      member.is_waking = true;
      ++awake_;
      ++waking_;
      member.woken.notify_one();
    }
  }

  // A thread calls NoteLooking each time that it looks for work.
  void NoteLooking(size_t number) {
    Member& member = members_[number];
    if (member.is_waking) --waking_;
    member.is_waking = false;
  }

  // Sleep returns false once the pool is stopped.
  [[nodiscard]] bool Sleep(size_t number, std::unique_lock<std::mutex>& lock) {
    NoteLooking(number);
    Member& member = members_[number];
    member.is_awake = false;
    if (--awake_ == 0) all_asleep_.notify_all();
    member.woken.wait(lock, [&] { return member.is_awake || is_stopped_; });
    return !is_stopped_;
  }

  // Stop ends the threads, which must all be asleep. It unlocks for a while.
  void Stop(std::unique_lock<std::mutex>& lock) {
    is_stopped_ = true;
    lock.unlock();
    for (Member& member : members_) member.woken.notify_one();
    for (Member& member : members_) {
      if (member.thread.joinable()) member.thread.join();
    }
    lock.lock();
  }

 private:
  struct Member {
    std::thread thread;
    std::condition_variable woken;
    bool is_awake = false;
    bool is_waking = false;
  };

  // Where a thread cannot be started, those that there are must do.
  bool Start(size_t number) noexcept try {
    members_[number].thread = StartThread(name_, [this, number] { serve_(number); });
    return true;
  } catch (const std::exception&) {
    return false;
  }

  const char* const name_;
  const std::function<void(size_t)> serve_;
  std::condition_variable& all_asleep_;
  std::vector<Member> members_;
  size_t awake_ = 0;
  size_t waking_ = 0;
  bool is_stopped_ = false;
};

}  // namespace gpussl::payloads
