// One family of signing kernels on one device, as a scheduler or a payload's lane drives it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "batching/common/tuning/tuning.h"
#include "batching/schemes/blinding_source.h"
#include "batching/schemes/outcome.h"
#include "batching/schemes/scheme.h"
#include "cuda/device/device.h"

namespace gpussl {

// A stream holds one launch at a time, whose tasks are numbered from 0 and are of one scheme: Stage
// each, Start, wait for each VerdictOf, read, and Wipe each, in order.
//
// One thread at a time may call the methods of keys, Start, Learn and CheckHealth, which throw
// DeviceError. Any thread may call the rest, for a task that is its own.
class SigningKernel {
 public:
  using KeyIndex = uint32_t;

  struct Shape {
    int streams;    // Launches that may be in flight together.
    int max_batch;  // Tasks in one launch.
    int width;      // Tasks that run side by side without slowing each other.
  };
  // The rest is set, and `key` has a reference, if `outcome` is kDone.
  struct Stored {
    Outcome outcome;
    KeyIndex key = 0;
    const Scheme* scheme = nullptr;
  };
  struct Task {
    int stream, index;
    const Scheme& scheme;
  };
  struct Staged {
    KeyIndex key;
    size_t input_bytes;
    uint32_t variant = 0;  // One that the scheme's kernel takes.
  };
  // What a launch's plan depends on.
  struct Demand {
    size_t in_flight;    // Tasks on the device or waiting for it, with this launch's.
    size_t payload = 0;  // The operations of its largest payload, or 0 for calls.
    size_t done = 0;     // How many of them earlier launches took.
  };
  // How long it takes with the device to itself.
  struct Estimate {
    Duration first, last;  // Until those verdicts.
  };
  enum class Verdict : uint8_t { kPending, kPassed, kFailedCheck };

  virtual ~SigningKernel() = default;

  [[nodiscard]] virtual Shape shape() const = 0;
  // LatencyOf is that of one operation on the idle device. It follows what Learn is told.
  [[nodiscard]] virtual Duration LatencyOf(const Scheme& scheme) const = 0;
  // These two are tuned, or else 0: the calls in flight from which the device is worth trying, and
  // that keep it busy.
  [[nodiscard]] virtual uint32_t LowestBatch(const Scheme& scheme) const = 0;
  [[nodiscard]] virtual uint32_t SaturatingBatch() const = 0;
  // LaunchSize is how many of a payload's operations a launch should take, if earlier ones took
  // `done`. With those of other payloads, `waiting` operations wait.
  [[nodiscard]] virtual size_t LaunchSize(const Scheme& scheme, size_t payload, size_t done,
                                          size_t waiting) const = 0;
  // A launch takes from further payloads until it has LeastLaunch, if so many operations wait. That
  // is at most max_batch.
  [[nodiscard]] virtual size_t LeastLaunch(size_t waiting) const = 0;

  // StoreKey takes any bytes, and what PrivateKey::CopyForDevice wrote is a key. A key is stored
  // once, however many show it.
  [[nodiscard]] virtual Stored StoreKey(std::span<const uint8_t> key) = 0;
  virtual void AddReference(KeyIndex key) = 0;
  // A key that loses its last reference stays on the device until WipeOneUnused reaches it. That
  // returns false if there was none.
  virtual void Release(KeyIndex key) = 0;
  virtual bool WipeOneUnused() = 0;
  [[nodiscard]] virtual size_t key_count() const = 0;  // With those that are not wiped yet.

  // Stage returns the place for an input of at most the scheme's longest_input. It keeps its bytes
  // until Wipe.
  [[nodiscard]] virtual std::span<uint8_t> Stage(const Task& task, const Staged& staged,
                                                 BlindingSource& randomness) = 0;
  // Start returns at once.
  virtual Estimate Start(int stream, const Scheme& scheme, int count, const Demand& demand) = 0;
  // CheckHealth throws if the stream's launch has ended in an error. It does not wait.
  virtual void CheckHealth(int stream) = 0;
  [[nodiscard]] virtual Verdict VerdictOf(const Task& task) = 0;
  // Prefetch is for a task whose verdict and output will soon be read.
  virtual void Prefetch(const Task& task) = 0;
  [[nodiscard]] virtual std::span<uint8_t> InputOf(const Task& task, size_t input_bytes) = 0;
  // OutputOf is for a task that has passed.
  [[nodiscard]] virtual std::span<uint8_t> OutputOf(const Task& task, size_t input_bytes) = 0;
  virtual void Wipe(const Task& task) noexcept = 0;
  // Learn takes the time that a stream's last launch took. `alone` says that there was no other.
  virtual void Learn(int stream, Duration took, bool alone) = 0;
};

// By Scheme::kernel_family. One that has not started is null.
using SigningKernels = std::vector<std::unique_ptr<SigningKernel>>;

// KernelsOf gives a scheduler those that start with the device, which must outlive the result.
// OpenKernel starts any other. Both throw DeviceError.
[[nodiscard]] SigningKernels KernelsOf(Device& device, const Tuning& tuning);
[[nodiscard]] std::unique_ptr<SigningKernel> OpenKernel(int family, const ProcessorOpener& open,
                                                        DeviceUse use);

}  // namespace gpussl
