// One stream of a WideDevice: pads a slice of messages into its jobs, launches them, and unpads.
#pragma once

#include <array>
#include <vector>

#include "batching/common/devices/blinding_source.h"
#include "batching/payloads/rsa_message.h"
#include "batching/payloads/wide_device.h"
#include "batching/payloads/work.h"

namespace gpussl::api {

// A WideLane belongs to one thread.
class WideLane {
 public:
  WideLane(WideDevice& device, int stream, Duration deadline, Buffers& buffers,
           AlgorithmCounters& counters);

  // Run takes at most a launch's worth, and returns whether every message has its result. It throws
  // DeviceError, also when a launch is overdue.
  [[nodiscard]] bool Run(const Slice& slice);
  // IsFree follows an error. It returns true once the device has let go of the stream.
  [[nodiscard]] bool IsFree();

 private:
  struct Entry {
    RsaMessage message;
    WideDevice::Loaded key;
  };

  void RunOneSize(std::vector<Entry>& entries, const Job& job, AlgorithmCounters& counted);
  void WipeJobs();

  WideDevice& device_;
  const int stream_;
  const Duration deadline_;
  Buffers& buffers_;
  AlgorithmCounters& counters_;
  BlindingSource blinding_;
  std::array<std::vector<Entry>, rsa::kSizes> by_size_;
  rsa::Launch launch_;
  bool in_flight_ = false;
};

}  // namespace gpussl::api
