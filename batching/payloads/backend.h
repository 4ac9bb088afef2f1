// What a lane needs of one family's kernels on one device.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "batching/payloads/loop_runner.h"
#include "batching/payloads/progress.h"
#include "batching/payloads/slice.h"

namespace gpussl::payloads {

// A Stream belongs to one lane, and holds one launch at a time: Add, Start, IsDone, Collect, Clear.
// Those between Add and Clear get the messages that Add took, and may throw DeviceError or
// std::bad_alloc. The device has then let go of the callers' memory.
class Stream : public SliceTaker {
 public:
  struct Started {
    uint32_t batch;
    Duration expected;  // About the least that the launch takes.
    Duration patience;  // More than it takes on a healthy device, behind other launches.
  };

  virtual ~Stream() = default;

  [[nodiscard]] virtual size_t capacity() const = 0;  // In messages.
  // Add takes a message's next piece, or returns false: the launch is full.
  [[nodiscard]] virtual bool Add(Progress& message) = 0;
  // A launch with no messages is a probe of the device.
  virtual Started Start(std::span<Progress> messages) = 0;
  [[nodiscard]] virtual bool IsDone() = 0;
  // Collect writes outputs and results, and sets fates. It passes over those that have a fate.
  virtual void Collect(std::span<Progress> messages) = 0;
  virtual void Clear() noexcept = 0;
  // Rest comes before the lane sleeps, and wipes what Clear has left for the next launch to cover.
  virtual void Rest() noexcept = 0;
};

// Any thread may use a Backend.
class Backend {
 public:
  virtual ~Backend() = default;

  // The first OpenStream may open the device, and until then there is one stream.
  [[nodiscard]] virtual size_t streams() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Stream> OpenStream(size_t index, LoopRunner& loops) = 0;
  // Reaches says whether a launch reads or writes the payload's own memory, and not only copies.
  [[nodiscard]] virtual bool Reaches(const Submission& submission) const = 0;
  // NeedsDevice says whether the CPU cannot take the payload's messages over.
  [[nodiscard]] bool NeedsDevice(const Submission& submission) const {
    return !submission.on_host() && Reaches(submission);
  }

  // While a launch is overdue, any call on the device may block.
  [[nodiscard]] bool is_stalled() const { return overdue_launches != 0; }
  // Abandon is for an engine that closes with a hung GPU. The backend makes no more calls on it.
  void Abandon() { is_abandoned_ = true; }
  [[nodiscard]] bool may_call_device() const { return !is_stalled() && !is_abandoned_; }

  std::atomic<int> overdue_launches = 0;
  Count launches;
  Count key_schedules;

 private:
  std::atomic<bool> is_abandoned_ = false;
};

std::unique_ptr<Backend> MakeBulkBackend(std::shared_ptr<BulkDevice> device);

// The first payload opens the device. `position` is its place in the engine's list. The backend
// must outlive every key that it has seen.
std::unique_ptr<Backend> MakeSigningBackend(std::function<PayloadKernel()> open, Family family,
                                            size_t position);

}  // namespace gpussl::payloads
