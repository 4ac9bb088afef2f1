// Starts a device's families of signing kernels as clients ask for them.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include "batching/calls/executors/scheduler.h"
#include "batching/common/devices/backoff.h"

namespace gpussl {

// A start makes tables, takes memory and loads kernels, so it has a thread of its own. The methods
// are for the scheduler's.
class FamilyStarter {
 public:
  FamilyStarter(SchedulerShared& shared, ProcessorOpener processors)
      : shared_(shared), processors_(std::move(processors)) {}
  FamilyStarter(const FamilyStarter&) = delete;
  FamilyStarter& operator=(const FamilyStarter&) = delete;
  ~FamilyStarter();

  // Start does nothing while that family is starting, or soon after it has failed to.
  void Start(int family, Time now);
  [[nodiscard]] bool has_news() const { return has_news_; }
  // Collect moves the families that have started into `kernels`, and shows on the board those that
  // could not.
  void Collect(SigningKernels& kernels);

 private:
  struct Attempt {
    std::thread thread;
    std::atomic<bool> is_over = false;
    std::unique_ptr<SigningKernel> kernel;
    Backoff backoff;
    bool has_failed = false;
  };

  void Open(int family, Attempt& attempt) noexcept;

  SchedulerShared& shared_;
  const ProcessorOpener processors_;
  std::array<Attempt, kMostKernelFamilies> attempts_;
  std::atomic<bool> has_news_ = false;
};

}  // namespace gpussl
