// A BulkDevice that fails or hangs when it is told to.
#pragma once

#include <atomic>
#include <optional>

#include "cuda/device/device.h"

namespace gpussl::test {

struct BulkFaults {
  void Reset() {
    launches_until_error = -1;
    fails_in_flight = hangs = refuses_pools = false;
  }

  std::atomic<int> launches_until_error = -1;
  std::atomic<bool> fails_in_flight = false;
  std::atomic<bool> hangs = false;
  std::atomic<bool> refuses_pools = false;
  std::optional<std::chrono::nanoseconds> claimed_kib_latency;  // Reset leaves it.
};

class FaultyBulkDevice final : public BulkDevice {
 public:
  FaultyBulkDevice(std::shared_ptr<BulkDevice> real, BulkFaults& faults)
      : real_(std::move(real)), faults_(faults) {}

  [[nodiscard]] std::string name() const override { return real_->name(); }
  [[nodiscard]] int width() const override { return real_->width(); }
  [[nodiscard]] std::chrono::nanoseconds kib_latency() const override {
    return faults_.claimed_kib_latency.value_or(real_->kib_latency());
  }
  [[nodiscard]] std::span<bulk::StreamMemory> streams() override { return real_->streams(); }
  void TakePools(int stream) override {
    if (faults_.refuses_pools) throw DeviceError("out of memory, says the test");
    real_->TakePools(stream);
  }
  [[nodiscard]] bulk::Allocation Allocate(bulk::Memory kind, size_t bytes) override {
    return real_->Allocate(kind, bytes);
  }
  [[nodiscard]] bulk::Memory KindOf(const void* address) override { return real_->KindOf(address); }
  void Copy(void* to, const void* from, size_t bytes) override { real_->Copy(to, from, bytes); }

  void Start(int stream, const bulk::Launch& launch) override {
    if (faults_.launches_until_error-- == 0) throw DeviceError("no launch, says the test");
    real_->Start(stream, launch);
    done_[stream] = false;
  }

  [[nodiscard]] bool IsDone(int stream) override {
    done_[stream] = done_[stream] || real_->IsDone(stream);
    if (done_[stream] && faults_.fails_in_flight)
      throw DeviceError("a kernel failed, says the test");
    return done_[stream] && !faults_.hangs;
  }

 private:
  const std::shared_ptr<BulkDevice> real_;
  BulkFaults& faults_;
  bool done_[8] = {};
};

}  // namespace gpussl::test
