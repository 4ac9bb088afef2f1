// The interface through which AES and HMAC reach a GPU or the emulator.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/bulk/task.h"

namespace gpussl {
namespace bulk {

enum class Memory : uint8_t { kOrdinary, kPinned, kDevice };

// An Allocation starts as zeros, is aligned to 256 bytes, and is wiped when it is released.
using Allocation = std::shared_ptr<uint8_t>;

// A stream runs one launch at a time: copies in, kernels, copies out. Streams overlap each other.
struct Capacity {
  int streams = 0;
  uint32_t tasks = 0;        // At most kMaxTasks.
  size_t device_bytes = 0;   // For inputs, and as many for outputs. A multiple of 256.
  size_t staging_bytes = 0;  // Pinned, for data in ordinary memory. Outputs replace inputs there.
  bool pools_on_demand = false;  // Those two wait for TakePools.
};

// The spans hold Capacity::tasks entries each, in pinned memory.
struct StreamMemory {
  std::span<Task> tasks;
  std::span<KeyMaterial> keys;
  std::span<Move> moves_in, moves_out;
  std::span<Result> results;
  // The pools.
  std::span<uint8_t> staging;
  std::span<uint8_t> input, output;  // On the device.
  Allocation lists, host_pool, device_pool;
};

// How much of each of a stream's arrays a launch uses.
struct Launch {
  Counts counts;
  uint32_t moves_in = 0, moves_out = 0;
  size_t input_bytes = 0, output_bytes = 0;
  bool mixed = false;  // The tasks differ in operation or length.
};

}  // namespace bulk

// Any method may throw DeviceError. Any thread may use those for memory. Each stream belongs to one
// thread at a time. The destructor waits for what is in flight.
class BulkDevice {
 public:
  virtual ~BulkDevice() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  // width is about how many threads run side by side.
  [[nodiscard]] virtual int width() const = 0;
  // kib_latency is measured: the time that one thread takes to encrypt 1 KiB.
  [[nodiscard]] virtual std::chrono::nanoseconds kib_latency() const { return kib_latency_; }

  [[nodiscard]] virtual std::span<bulk::StreamMemory> streams() { return streams_; }
  // TakePools gives a stream its pools, unless it has them.
  virtual void TakePools(int stream);
  // Start returns at once. Until IsDone, the stream and all that its moves and tasks point to
  // belong to the device. By then the device has wiped its own copies of keys and data.
  virtual void Start(int stream, const bulk::Launch& launch) = 0;
  [[nodiscard]] virtual bool IsDone(int stream) = 0;

  // `kind` is kPinned or kDevice.
  [[nodiscard]] virtual bulk::Allocation Allocate(bulk::Memory kind, size_t bytes) = 0;
  [[nodiscard]] virtual bulk::Memory KindOf(const void* address) = 0;
  // Copy takes any two kinds of memory, and waits.
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;

 protected:
  // A constructor calls these, in this order. Calibrate runs each kernel once.
  void CreateStreams(const bulk::Capacity& capacity);
  void Calibrate();

 private:
  bulk::Capacity capacity_;
  bulk::Allocation scratch_;  // Of Calibrate. To free it would wait for the whole device.
  std::vector<bulk::StreamMemory> streams_;
  std::chrono::nanoseconds kib_latency_ = {};
};

namespace bulk {

// About what a launch's copies and small kernels take on a GPU, with little data.
inline constexpr std::chrono::microseconds kLaunchLatency(60);

// SerialLatency is about how long an operation's own thread takes.
constexpr std::chrono::nanoseconds SerialLatency(Op op, uint64_t length,
                                                 std::chrono::nanoseconds kib_latency) {
  return kib_latency * static_cast<int64_t>(length / 64) / 16 * LoneThreadShare(op) / 48;
}

// A scheduler's streams take the provider's requests, each of at most kRequestBytes.
inline constexpr uint32_t kRequestBytes = 17 << 10;  // More than any TLS record with a CBC suite.
inline constexpr Capacity kSchedulerCapacity = {4, 256, 256 * kRequestBytes, 256 * kRequestBytes};

}  // namespace bulk
}  // namespace gpussl
