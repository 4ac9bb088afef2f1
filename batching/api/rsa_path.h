// A payload's RSA messages. Workers pad them and pass them to the scheduler, as the provider does.
#pragma once

#include <memory>
#include <optional>

#include "batching/api/buffers.h"
#include "batching/api/job.h"
#include "batching/api/workers.h"

namespace gpussl::api {

class RsaPath {
 public:
  RsaPath(Workers& workers, Buffers& buffers, Counters& counters)
      : workers_(workers), buffers_(buffers), counters_(counters) {}

  // Take uses the device unless there is a reason not to. `count` is of the job's RSA messages.
  void Take(std::shared_ptr<Job> job, size_t count, std::optional<CpuReason> why_cpu);

 private:
  Workers& workers_;
  Buffers& buffers_;
  Counters& counters_;
};

}  // namespace gpussl::api
