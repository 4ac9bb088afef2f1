// Hands AES and HMAC messages to the workers.
#pragma once

#include <memory>
#include <vector>

#include "batching/api/progress.h"
#include "batching/api/work.h"
#include "batching/api/workers.h"
#include "batching/stats/counters.h"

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
