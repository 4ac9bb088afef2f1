// The messages of one kind in a job that nobody has taken yet.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "batching/payloads/job.h"
#include "batching/payloads/message.h"

namespace gpussl::api {

enum class Kind : uint8_t { kBulk, kRsa };

// An RSA message weighs 1, and any other a little more than its length.
constexpr uint64_t WeightOf(const gpussl_message& message, Kind kind) {
  constexpr uint64_t kMessageBytes = 512;
  if (IsRsa(message) != (kind == Kind::kRsa)) return 0;
  return IsRsa(message) ? 1 : message.input_length + kMessageBytes;
}

// Neighbouring messages, of which some may be of the other kind. An empty slice has no job.
struct Slice {
  std::shared_ptr<Job> job;
  size_t first = 0, end = 0;
  uint64_t weight = 0;
};

// Devices take from the front and the CPU from the back, each when it has room, so their shares
// follow their rates. Any thread may use a Work. It lets go of the job with the last slice.
class Work {
 public:
  Work(Slice all, Kind kind) : kind_(kind), weight_(all.weight), left_(std::move(all)) {}
  // This one weighs the slice itself.
  static std::shared_ptr<Work> Of(Slice slice, Kind kind);

  [[nodiscard]] uint64_t weight() const { return weight_; }
  // Depth is the weight that has been taken, or that is left if that is less.
  [[nodiscard]] uint64_t Depth();

  // A device that answers after `latency` gets nothing if the CPU would finish the rest by then.
  [[nodiscard]] Slice TakeFront(uint64_t weight, Duration latency = {});
  // With `to_the_end`, the caller promises to go on until there is nothing left.
  [[nodiscard]] Slice TakeBack(uint64_t weight, bool to_the_end = true);

  // Abandon is for a device that has stopped working. It returns true to the last one.
  void SetDevices(int count) { devices_ = count; }
  [[nodiscard]] bool Abandon() { return --devices_ == 0; }

  // Of RSA: the messages that devices have done, and the CPU time of their threads.
  std::atomic<uint64_t> done_on_devices = 0, padding_ns = 0;

 private:
  Slice Cut(size_t first, size_t end, uint64_t weight);

  const Kind kind_;
  const uint64_t weight_;
  std::atomic<int> devices_ = 1;
  std::mutex mutex_;  // Guards what follows.
  Slice left_;
  uint64_t taken_by_cpu_ = 0;
  Time cpu_began_;
};

}  // namespace gpussl::api
