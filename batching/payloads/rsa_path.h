// A payload's RSA messages. Workers pad them and pass them to the scheduler, as the provider does.
#pragma once

#include <memory>
#include <optional>

#include "batching/payloads/buffers.h"
#include "batching/payloads/work.h"
#include "batching/payloads/workers.h"

namespace gpussl::api {

class RsaPath {
 public:
  RsaPath(Workers& workers, Buffers& buffers, Counters& counters)
      : workers_(workers), buffers_(buffers), counters_(counters) {}

  // Take uses the device unless there is a reason not to. It passes over messages that have a
  // result.
  void Take(const std::shared_ptr<Work>& work, std::optional<CpuReason> why_cpu);
  // Assist puts one worker beside the devices, and up to `threads` if they would add enough to be
  // worth the cores, which the devices' own threads need for padding.
  void Assist(const std::shared_ptr<Work>& work, size_t threads);

 private:
  void Run(const Slice& slice, std::optional<CpuReason> why_cpu);

  Workers& workers_;
  Buffers& buffers_;
  Counters& counters_;
};

}  // namespace gpussl::api
