// The unit in which work leaves the queue.
#pragma once

#include <memory>

#include "batching/payloads/submission.h"

namespace gpussl::payloads {

// Messages in neighbouring positions, of which some may be of another family. An empty slice has no
// submission.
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
  // Weights of the payload that the next slice is to come from.
  struct Place {
    uint64_t depth;    // From there to its nearer end.
    uint64_t done;     // What lanes have taken.
    uint64_t waiting;  // What is left of it, and of the family's other payloads.
  };

  // WantedWeight is that of the slice that it would like next from a payload, or 0 if it has
  // enough.
  [[nodiscard]] virtual uint64_t WantedWeight(const Submission& from, Place place) = 0;

 protected:
  ~SliceTaker() = default;
};

}  // namespace gpussl::payloads
