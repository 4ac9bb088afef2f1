// What one user's sessions have of the daemon, between them.
#pragma once

#include <atomic>
#include <memory>

#include "batching/calls/executors/turns.h"

namespace gpussl {

// Any thread may use a UserShare. Each count goes with a Charge.
struct UserShare {
  explicit UserShare(int descriptor_limit) : most_descriptors(descriptor_limit) {}

  const int most_descriptors;
  Turns turns;
  std::atomic<int> sessions = 0, device_sessions = 0, threads = 0, descriptors = 0;
};

// A Charge adds to one of a user's counts for as long as it lasts.
class Charge {
 public:
  Charge() = default;
  Charge(const std::shared_ptr<UserShare>& share, std::atomic<int> UserShare::*count,
         int amount = 1)
      : count_(std::shared_ptr<std::atomic<int>>(share, &((*share).*count))), amount_(amount) {
    *count_ += amount_;
  }
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge&& other) noexcept {
    count_.swap(other.count_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() {
    if (count_) *count_ -= amount_;
  }

 private:
  std::shared_ptr<std::atomic<int>> count_;
  int amount_ = 0;
};

}  // namespace gpussl
