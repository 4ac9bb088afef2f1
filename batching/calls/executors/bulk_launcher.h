// Coalesces AES and HMAC requests into launches, and turns results into answers.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "batching/calls/executors/endpoint.h"
#include "cuda/device/launch_builder.h"

namespace gpussl {

// Its contract is SigningLauncher's.
class BulkLauncher {
 public:
  BulkLauncher(BulkDevice& device, std::vector<Caller>& answered);

  void Queue(Pending&& request) { queue_.push_back(std::move(request)); }
  bool Launch(Time now);
  void Collect(Time now);
  void FailAll();

  [[nodiscard]] size_t queued() const { return queue_.size(); }
  [[nodiscard]] size_t running() const { return running_; }
  [[nodiscard]] Time NextEvent() const;

 private:
  struct Flight {
    std::optional<bulk::LaunchBuilder> builder;  // Empty while the stream is free.
    std::vector<Pending> requests;
    Time due, first_look;
  };

  [[nodiscard]] Time EarliestLaunch() const;

  BulkDevice& device_;
  std::vector<Caller>& answered_;
  std::deque<Pending> queue_;
  std::vector<Flight> flights_;  // By stream.
  size_t running_ = 0;
  Time next_launch_;
};

}  // namespace gpussl
