// Makes allocations, system calls and CUDA calls fail, at one place after another.
#pragma once

#include <cstdint>
#include <functional>

namespace gpussl::test {

enum class FaultKind : uint8_t {
  kAllocation,  // operator new.

  kSystemCall,  // Those that make and use a channel.
  kCuda,
};

// Fails says whether the call that has got here should fail. It does once in a process, at the
// first place that no earlier process has failed at. A place is the last few return addresses.
[[nodiscard]] bool Fails(FaultKind kind);
[[nodiscard]] bool HasFailed();

// While an Exposed lives, calls on its thread may fail. Calls on threads that gpussl starts always
// may. So the test's own code is spared.
class Exposed {
 public:
  Exposed();
  Exposed(const Exposed&) = delete;
  Exposed& operator=(const Exposed&) = delete;
  ~Exposed();
};

// ForEachPlace runs each scenario in one child process after another, until one meets no new place.
// A scenario throws if something is wrong, and each child that does not end well fails the test.
// The result is how many places there were.
using Scenario = std::function<void()>;
int ForEachPlace(FaultKind kind, std::initializer_list<Scenario> scenarios);

// These two are defined with the stand-ins for CUDA's functions. A lost GPU fails every call after
// the first failure.
void LoseGpuAtTheFailure(bool lost);
[[nodiscard]] int LiveCudaObjects();

}  // namespace gpussl::test
