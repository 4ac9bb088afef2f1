// Wakes the callers whose answers are ready.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "batching/calls/executors/endpoint.h"

namespace gpussl {

// A wake-up is a system call and often an interrupt, which costs more than all the rest of a
// request. The scheduler's thread makes a few itself, and hands larger numbers to helpers.
class Wakers {
 public:
  Wakers();
  Wakers(const Wakers&) = delete;
  Wakers& operator=(const Wakers&) = delete;
  ~Wakers();  // Finishes what it was given.

  // Wake empties `answered`.
  void Wake(std::vector<Caller>& answered);

 private:
  bool HandOver(std::vector<Caller>& answered);
  void Help();

  size_t max_helpers_;
  std::vector<std::thread> helpers_;  // Started when first needed.
  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<Caller> queue_;
  size_t idle_helpers_ = 0;
  bool stopping_ = false;
};

}  // namespace gpussl
