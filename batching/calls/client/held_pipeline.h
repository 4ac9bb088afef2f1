// Many requests at once for a key that the daemon holds.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "batching/calls/client/process.h"

namespace gpussl {

// Any number of threads may use a HeldPipeline. It starts no device of its own, and connects again
// by itself after the daemon has restarted.
class HeldPipeline {
 public:
  struct Job {
    Request request;
    std::span<uint8_t> output;  // It has room for the whole output, and may be the input.

    // Run sets the rest.
    Outcome outcome = Outcome::kBusy;
    size_t size = 0;                   // Of the output.
    std::optional<CpuReason> why_cpu;  // Absent if a device did it.
    uint32_t batch = 0;
  };

  explicit HeldPipeline(Target target) : gateway_(std::move(target)) {}

  // These two return nothing, or else the cause for which the key cannot be used. A job's own
  // kBadInput or kSignOnly is no such cause. They may throw std::bad_alloc.
  [[nodiscard]] std::string Load(Key& key, const KeyTag& tag);
  // Run keeps hundreds of the jobs in flight on the device, or has a thread of the daemon's do them
  // one by one.
  [[nodiscard]] std::string Run(Key& key, const KeyTag& tag, std::span<Job> jobs, Offload mode);
  // Forget is for a key that no call is using.
  void Forget(const Key& key) { gateway_.Get().Forget(key); }

 private:
  // RunOnDevice leaves `why_cpu` set in the jobs that are still to be done.
  void RunOnDevice(Key& key, std::span<Job> jobs, Offload mode);
  // So does RunRemotely, which is for a key that a gateway may have.
  void RunRemotely(const Links& links, Key& key, std::span<Job> jobs, Whereabouts where);
  [[nodiscard]] HeldReply RunOnCpu(Key& key, const KeyTag& tag, Job& job);

  Gateway gateway_;
  std::atomic<size_t> remote_window_ = 16;  // What one thread may have in flight to a relay.
};

}  // namespace gpussl
