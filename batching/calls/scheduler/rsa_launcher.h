// Coalesces RSA requests into launches, and turns verdicts into answers.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "batching/calls/scheduler/endpoint.h"
#include "batching/schemes/blinding_source.h"
#include "batching/schemes/rsa/key_store.h"
#include "cuda/device/device.h"

namespace gpussl {

// There is no batching timer while the device has room: what has arrived is launched, and batches
// grow by themselves under load. A RsaLauncher belongs to the scheduler's thread. Launch and
// Collect throw DeviceError, after which only FailAll and Refuse are of use.
class RsaLauncher {
 public:
  // It keeps the latencies on `board` up to date.
  // `answered` receives requests with an answer in their slots, whose callers must be woken.
  RsaLauncher(RsaDevice& device, Board& board, KeyStore& keys, AlgorithmCounters& counters,
              std::vector<Pending>& answered);

  // Queue takes a request that has a key. Refuse answers any request at once.
  void Queue(Pending request);
  void Refuse(Pending request, Outcome outcome);

  // Launch starts the oldest request, with the others of its size, if now is the time for it.
  bool Launch(Time now);
  // Collect answers the tasks that have a verdict.
  void Collect(Time now);
  void FailAll();

  [[nodiscard]] size_t queued() const { return queued_; }
  [[nodiscard]] size_t running() const { return running_; }
  // NextEvent returns when a launch should end or start. It may be past, or Time::max().
  [[nodiscard]] Time NextEvent() const;

 private:
  struct Flight {
    int size = 0;
    rsa::Plan plan = {};
    uint32_t limbs = 0;  // Of the longest exponent.
    std::vector<Pending> requests;
    size_t collected = 0;
    Time started, due, next_health_check;
  };

  [[nodiscard]] Time EarliestLaunch() const;
  void Fill(rsa::Task& task, const Pending& request, int size);
  // CollectStream returns whether the stream is free again.
  bool CollectStream(int stream, Time now);
  void Learn(const Flight& flight, Time now);
  void Answer(Pending request, Outcome outcome, uint32_t batch, std::span<const uint8_t> output);

  RsaDevice& device_;
  const DeviceInfo& info_;
  Board& board_;
  Duration latency_[rsa::kSizes][rsa::kPlans];  // As in `info_` at first.
  KeyStore& keys_;
  BlindingSource blinding_;
  AlgorithmCounters& counters_;
  std::vector<Pending>& answered_;

  std::array<std::deque<Pending>, rsa::kSizes> queues_;
  std::vector<Flight> flights_;  // By stream.
  std::vector<int> free_streams_;
  std::vector<int> busy_streams_;  // Oldest launch first.

  size_t queued_ = 0;
  size_t running_ = 0;
  Time last_launch_;
  Duration typical_flight_ = {};
};

}  // namespace gpussl
