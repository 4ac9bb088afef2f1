// A GPU or the emulator as one family of kernels uses it: memory, streams and launches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "cuda/device/kernel.h"

namespace gpussl {

inline constexpr uint32_t kMaxDeviceKeys = 32768;  // Of one family.

enum class DeviceUse : uint8_t {
  kCalls,     // A scheduler's: many short launches.
  kPayloads,  // The batch API's: a few long ones.
};

// What a GPU says of itself. All but the first are of one multiprocessor.
struct Limits {
  int multiprocessors;
  int threads;
  int registers;
  int shared_bytes;
  int reserved_bytes;  // Of shared memory, which CUDA takes for each block.
};

// ResidentBlocks returns how many of a kernel's blocks a multiprocessor is sure to hold.
[[nodiscard]] inline int ResidentBlocks(const Limits& limits, const Kernel& kernel) {
  constexpr int kRegistersAssumed = 64 << 10;  // By Kernel::resident_blocks.
  return std::min({limits.threads / kernel.threads,
                   limits.registers * kernel.resident_blocks / kRegistersAssumed,
                   limits.shared_bytes / (kernel.shared_bytes + limits.reserved_bytes)});
}

// One thread at a time may use a Processor. Any method may throw DeviceError. Its memory lasts as
// long as it does. The destructor waits for what is in flight, and wipes all of that memory.
class Processor {
 public:
  struct Info {
    std::string name;
    Limits limits;
    int streams;  // As many as were asked for, but the emulator has no more than the host's cores.
    bool is_emulator;
  };
  struct Step {
    Kernel kernel;
    int blocks;
  };

  virtual ~Processor() = default;

  [[nodiscard]] virtual const Info& info() const = 0;

  // Both give zeros, aligned to 256 bytes. The device reads and writes pinned memory in place, and
  // the host may not touch allocated memory.
  [[nodiscard]] virtual void* Pin(size_t bytes) = 0;
  [[nodiscard]] virtual void* Allocate(size_t bytes) = 0;
  // These two wait for the copy, but for no kernel. Upload leaves no trace of its bytes on the way.
  // Both take an even number of them.
  virtual void Upload(void* to, std::span<const std::byte> bytes) = 0;
  virtual void Clear(void* at, size_t bytes) = 0;

  // Load comes before a kernel's first launch, and can wait for the whole GPU. `shared_percent` is
  // how much of a multiprocessor's memory is to be shared memory, or 0 to let CUDA choose.
  virtual void Load(const Kernel& kernel, int shared_percent) = 0;
  // Launch returns at once. The steps run in order, with the same arguments, which are no secret.
  virtual void Launch(int stream, std::span<const Step> steps,
                      std::span<const std::byte> arguments) = 0;
  // CheckHealth throws if the stream's launch has ended in an error. It does not wait.
  virtual void CheckHealth(int stream) = 0;
};

// It opens one device with that many streams, and throws DeviceError.
using ProcessorOpener = std::function<std::unique_ptr<Processor>(int streams)>;

}  // namespace gpussl
