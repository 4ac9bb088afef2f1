// The interface through which RSA reaches a GPU or the emulator.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "cuda/base/wiped.h"
#include "cuda/device/processor.h"
#include "cuda/rsa/layout.h"
#include "cuda/rsa/task.h"

namespace gpussl {

struct DeviceInfo {
  std::string name;
  int streams = 0;    // Launches that may be in flight together.
  int max_batch = 0;  // Tasks in one launch.
  int width = 0;      // Blocks that run side by side without slowing each other.

  // Measured from the launch of one task until its verdict, on the idle device. Zero for a plan
  // that this device cannot run.
  std::chrono::nanoseconds latency[rsa::kSizes][rsa::kPlans] = {};

  // These two are measured where there is a wide plan. The first is the time of one of its blocks,
  // by the groups that have tasks. The second is what a task of the throughput plan adds to the
  // time of a full device.
  std::chrono::nanoseconds wide_block[rsa::kSizes][rsa::kMostWideGroups] = {};
  std::chrono::nanoseconds throughput_share[rsa::kSizes] = {};
};

[[nodiscard]] inline std::chrono::nanoseconds WideBlockTime(const DeviceInfo& info, int size,
                                                            int tasks) {
  return info.wide_block[size][(tasks - 1) / rsa::kTasksPerGroup];
}

// One thread at a time may use an RsaDevice, but any may use a stream's tasks. Any method may throw
// DeviceError. The destructor waits for what is in flight and wipes keys and tasks.
class RsaDevice {
 public:
  virtual ~RsaDevice() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // StoreKey and WipeKey take an index below kMaxDeviceKeys that no task in flight names.
  virtual void StoreKey(uint32_t index, const rsa::KeyImage& image) = 0;
  virtual void WipeKey(uint32_t index) = 0;

  // tasks returns a stream's max_batch tasks. Those of a launch belong to the device until
  // VerdictOf says otherwise, and the stream is free once all of them have a verdict.
  [[nodiscard]] virtual std::span<rsa::Task> tasks(int stream) = 0;
  // Start returns at once. Each task's verdict must be kTaskPending.
  virtual void Start(int stream, const rsa::Launch& launch) = 0;
  // CheckHealth throws if the stream's launch has ended in an error. It does not wait.
  virtual void CheckHealth(int stream) = 0;
};

// OpenRsaOn throws DeviceError. Only a device for payloads has the wide plan, and needs the wide
// part of each key's image.
[[nodiscard]] std::unique_ptr<RsaDevice> OpenRsaOn(const ProcessorOpener& open, DeviceUse use);

// The acquire pairs with the kernel's release, and makes the task's output visible.
inline uint32_t VerdictOf(rsa::Task& task) {
  return std::atomic_ref(task.verdict).load(std::memory_order_acquire);
}

// BytesOf takes a task's input or output, and returns the part that a kernel of this size uses.
inline std::span<uint8_t> BytesOf(uint32_t* words, int size) {
  return {reinterpret_cast<uint8_t*>(words), static_cast<size_t>(rsa::ModulusBytes(size))};
}

inline void WipeTask(rsa::Task& task, int size) {
  const size_t bytes = rsa::ModulusBytes(size);
  Wipe(task.input, bytes);
  Wipe(task.output, bytes);
  Wipe(task.blinding, bytes / 2);
}

}  // namespace gpussl
