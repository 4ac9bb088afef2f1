// What a family of signing kernels whose input is a digest tells the driver that they share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batching/schemes/signing_kernel.h"
#include "cuda/base/signing_task.h"
#include "cuda/base/wiped.h"
#include "cuda/device/processor.h"

namespace gpussl {

// A `size` is a Scheme::kernel_size. A task's output is as long as its scheme's longest_output.
class Family {
 public:
  struct Streams {
    int count;
    int max_batch;  // Tasks in one launch.
  };
  // One way to run a launch. Its kernels take SigningArguments.
  struct Plan {
    std::vector<Kernel> kernels;  // In the order in which they run.
    // `blocks` is that kernel's grid for a launch of so many tasks.
    int (*blocks)(int kernel, int tasks, const Limits& limits);
    // A launch takes about one task's time for each `wave` of tasks that it has begun.
    int wave;
    int most_tasks;          // In one launch. The last plan must take max_batch.
    size_t workspace_bytes;  // Of a stream, for any launch.
  };
  struct Prepared {
    int size;
    WipedBytes image;  // Of an even length, which is the same for each key of the size.
  };

  virtual ~Family() = default;

  [[nodiscard]] virtual Streams StreamsFor(DeviceUse use) const = 0;
  // The first plan is the one for latency. One that does not fit the device is passed over.
  [[nodiscard]] virtual std::vector<Plan> PlansFor(int size, const Limits& limits,
                                                   int max_batch) const = 0;
  // TablesOf gives an even number of bytes, or none.
  [[nodiscard]] virtual std::span<const std::byte> TablesOf(int size) const = 0;

  // Prepare takes any bytes, and returns nothing unless they are a key that the kernels can use.
  // What PrivateKey::CopyForDevice wrote is one.
  [[nodiscard]] virtual std::optional<Prepared> Prepare(std::span<const uint8_t> key) const = 0;
  // Sample is a key that is no secret, with which each plan is loaded and timed.
  [[nodiscard]] virtual Prepared Sample(int size) const = 0;
};

// FamilyNumbered takes a Scheme::kernel_family other than RSA's, which has a driver of its own.
[[nodiscard]] const Family& FamilyNumbered(int number);

// Tests and benchmarks steer each launch through this. No setting and no request can.
struct Trial {
  std::optional<int> plan;
  uint32_t fault = 0;
};

// OpenFamily starts a family on a device, for the rows of the table whose kernel_family is
// `number`. It throws DeviceError. The family and the trial must outlive the result.
[[nodiscard]] std::unique_ptr<SigningKernel> OpenFamily(const Family& family, int number,
                                                        const ProcessorOpener& open, DeviceUse use,
                                                        const Trial* trial = nullptr);

}  // namespace gpussl
