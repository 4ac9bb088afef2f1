// The unit in which work leaves the queue.
#pragma once

#include <memory>

#include "batching/payloads/submission.h"

namespace gpussl::payloads {

// Neighbouring messages, of which some may be of another family. An empty slice has no submission.
struct Slice {
  std::shared_ptr<Submission> submission;
  Family family = {};
  size_t first = 0;
  size_t end = 0;
  uint64_t weight = 0;
};

// A SliceTaker is something that fills itself with slices.
class SliceTaker {
 public:
  // WantedWeight is that of the slice that it would like next from a payload, or 0 if it has
  // enough. `depth` is the payload's weight from there to its nearer end.
  [[nodiscard]] virtual uint64_t WantedWeight(const Submission& from, uint64_t depth) const = 0;

 protected:
  ~SliceTaker() = default;
};

}  // namespace gpussl::payloads
