// Threads that start when they are first wanted, and rest when there is nothing for them.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "batching/common/system/threads.h"

namespace gpussl::payloads {

// The queue's mutex guards a Crew. Each thread has a seat, numbered from 0.
class Crew {
 public:
  // `idle` is notified when the last thread comes to rest.
  Crew(const char* name, size_t seats, std::function<void(size_t seat)> serve,
       std::condition_variable& idle)
      : name_(name), serve_(std::move(serve)), idle_(idle), seats_(seats) {}

  [[nodiscard]] size_t size() const { return seats_.size(); }
  [[nodiscard]] size_t awake() const { return awake_; }
  // coming counts those that have been called, and have not yet arrived to look for work.
  [[nodiscard]] size_t coming() const { return coming_; }

  // Call wakes threads, from the first `among` seats, until `wanted` are coming. It wakes a few at
  // most, and those call for more. The lowest seats come first: their streams share no hardware
  // queue. Where a thread cannot be started, those that there are must do.
  void Call(size_t wanted, size_t among = SIZE_MAX) noexcept try {
    constexpr size_t kAtOnce = 4;
    wanted = std::min(wanted, coming_ + kAtOnce);
    for (size_t i = 0; i < std::min(among, size()) && coming_ < wanted && awake_ < size(); ++i) {
      Seat& seat = seats_[i];
      if (seat.awake) continue;
      if (!seat.thread.joinable()) seat.thread = StartThread(name_, [this, i] { serve_(i); });
      seat.awake = seat.coming = true;
      ++awake_;
      ++coming_;
      seat.called.notify_one();
    }
  } catch (const std::exception&) {
    // As above.
  }

  void Arrive(size_t seat) { coming_ -= std::exchange(seats_[seat].coming, false) ? 1 : 0; }

  // Rest returns false once the crew is dismissed.
  [[nodiscard]] bool Rest(size_t seat, std::unique_lock<std::mutex>& lock) {
    Arrive(seat);
    seats_[seat].awake = false;
    if (--awake_ == 0) idle_.notify_all();
    seats_[seat].called.wait(lock, [&] { return seats_[seat].awake || dismissed_; });
    return !dismissed_;
  }

  // Dismiss ends the threads of a crew that is at rest. It unlocks for a while.
  void Dismiss(std::unique_lock<std::mutex>& lock) {
    dismissed_ = true;
    lock.unlock();
    for (Seat& seat : seats_) seat.called.notify_one();
    for (Seat& seat : seats_) {
      if (seat.thread.joinable()) seat.thread.join();
    }
    lock.lock();
  }

 private:
  struct Seat {
    std::thread thread;
    std::condition_variable called;
    bool awake = false, coming = false;
  };

  const char* const name_;
  const std::function<void(size_t)> serve_;
  std::condition_variable& idle_;
  std::vector<Seat> seats_;
  size_t awake_ = 0, coming_ = 0;
  bool dismissed_ = false;
};

}  // namespace gpussl::payloads
