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
};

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
  // Start returns at once. Each task's verdict must be kPending.
  virtual void Start(int stream, const rsa::Launch& launch) = 0;
  // CheckHealth throws if the stream's launch has ended in an error. It does not wait.
  virtual void CheckHealth(int stream) = 0;
};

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
