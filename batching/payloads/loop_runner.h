// How a long loop borrows the CPU's threads.
#pragma once

#include <cstddef>
#include <functional>

namespace gpussl::payloads {

class LoopRunner {
 public:
  // ParallelFor calls part(i), which must not throw, for each i below `count`, and returns when all
  // have returned. The CPU's threads put this before their own work, and the caller does the rest.
  virtual void ParallelFor(size_t count, const std::function<void(size_t)>& part) = 0;

 protected:
  ~LoopRunner() = default;
};

}  // namespace gpussl::payloads
