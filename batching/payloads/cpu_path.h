// Hands AES and HMAC messages to the workers.
#pragma once

#include <memory>
#include <vector>

#include "batching/common/stats/counters.h"
#include "batching/payloads/progress.h"
#include "batching/payloads/work.h"
#include "batching/payloads/workers.h"

namespace gpussl::api {

// A message whose data is on the device gets GPUSSL_DEVICE_ERROR.
class CpuPath {
 public:
  CpuPath(Workers& workers, Counters& counters) : workers_(workers), counters_(counters) {}

  void Take(const std::shared_ptr<Work>& work, CpuReason reason, size_t most_threads = SIZE_MAX);
  // This one finishes messages that the device has begun.
  void Take(std::vector<Pending> begun, CpuReason reason);

 private:
  Workers& workers_;
  Counters& counters_;
};

}  // namespace gpussl::api
