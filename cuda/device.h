// The interface through which the scheduler drives a GPU or the emulator.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "cuda/bulk_device.h"
#include "cuda/rsa/job.h"
#include "cuda/rsa/layout.h"

namespace gpussl {

// DeviceError says why a device cannot be opened, or why it can no longer be used.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr uint32_t kMaxDeviceKeys = 32768;

struct DeviceInfo {
  std::string name;
  int streams = 0;    // Launches that may be in flight together.
  int max_batch = 0;  // Jobs in one launch.
  int width = 0;      // Blocks that run side by side without slowing each other.
  // Measured from the launch of one block until its verdict, on the idle device.
  std::chrono::nanoseconds latency[rsa::kSizes][rsa::kPlans] = {};
};

// A Device belongs to the thread that opened it. Any method may throw DeviceError. The destructor
// waits for what is in flight and wipes keys and jobs.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // StoreKey and WipeKey take an index below kMaxDeviceKeys that no job in flight names.
  virtual void StoreKey(uint32_t index, const rsa::KeyImage& image) = 0;
  virtual void WipeKey(uint32_t index) = 0;

  // jobs returns a stream's max_batch jobs. Those of a launch belong to the device until
  // VerdictOf says otherwise, and the stream is free once all of them have a verdict.
  [[nodiscard]] virtual std::span<rsa::Job> jobs(int stream) = 0;
  // Start returns at once. Each job's verdict must be kPending.
  virtual void Start(int stream, const rsa::Launch& launch) = 0;
  // CheckHealth throws if the stream's launch has ended in an error. It does not wait.
  virtual void CheckHealth(int stream) = 0;

  // bulk has the lanes of bulk::kSchedulerShape.
  [[nodiscard]] virtual BulkDevice& bulk() = 0;
};

// The acquire pairs with the kernel's release, and makes the job's output visible.
inline uint32_t VerdictOf(rsa::Job& job) {
  return std::atomic_ref(job.verdict).load(std::memory_order_acquire);
}

// Device numbers are CUDA's indices, or one of these.
inline constexpr int kFirstUsableGpu = -1;
inline constexpr int kEmulator = -2;

inline constexpr const char* kEmulatorName = "emulator (the kernels on the CPU, not a GPU)";

// OpenDevice starts a device, or throws DeviceError with the reason and what to do about it.
std::unique_ptr<Device> OpenDevice(int number);

}  // namespace gpussl
