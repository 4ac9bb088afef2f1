// An RsaDevice that fails or hangs when it is told to.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <thread>

#include "batching/common/devices/open.h"
#include "tests/support/faulty_bulk_device.h"

namespace gpussl::test {

struct Misbehaviour {
  void Reset() {
    fault = rsa::Fault::kNone;
    refuses_to_open = refuses_launches = refuses_keys = holds_launches = blocks = false;
    returns_late = false;
    keys = tasks = 0;
    bulk.Reset();
  }
  std::atomic<rsa::Fault> fault = rsa::Fault::kNone;
  std::atomic<bool> refuses_to_open = false, refuses_launches = false, refuses_keys = false;
  std::atomic<bool> holds_launches = false;  // The device seems hung.
  std::atomic<bool> blocks = false;          // The driver does not return.
  std::atomic<bool> returns_late = false;    // Start returns once the launch is over.
  std::atomic<int> keys = 0, tasks = 0;      // These two only count.
  std::function<void(const rsa::Launch&, std::span<const rsa::Task>)> watch;
  BulkFaults bulk;
};

class FaultyRsaDevice final : public RsaDevice {
 public:
  FaultyRsaDevice(int number, DeviceUse use, Misbehaviour& how) : how_(how) {
    if (how.refuses_to_open) throw DeviceError("out of memory, says the test");
    real_ = OpenRsaDevice(number, use);
  }

  [[nodiscard]] const DeviceInfo& info() const override { return real_->info(); }
  [[nodiscard]] std::span<rsa::Task> tasks(int stream) override { return real_->tasks(stream); }

  void StoreKey(uint32_t index, const rsa::KeyImage& image) override {
    if (how_.refuses_keys) throw DeviceError("no copy, says the test");
    real_->StoreKey(index, image);
    ++how_.keys;
  }
  void WipeKey(uint32_t index) override {
    real_->WipeKey(index);
    --how_.keys;
  }

  void Start(int stream, const rsa::Launch& launch) override {
    if (how_.refuses_launches) throw DeviceError("no launch, says the test");
    while (how_.blocks) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (how_.watch) how_.watch(launch, tasks(stream).first(launch.count));
    how_.tasks += launch.count;
    held_[stream] = launch;
    held_[stream].fault = how_.fault;
    CheckHealth(stream);
    for (rsa::Task& task : tasks(stream).first(how_.returns_late ? launch.count : 0)) {
      while (VerdictOf(task) == kTaskPending)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void CheckHealth(int stream) override {
    if (!how_.holds_launches) {
      if (const auto launch = held_.extract(stream)) real_->Start(stream, launch.mapped());
    }
    real_->CheckHealth(stream);
  }

 private:
  Misbehaviour& how_;
  std::unique_ptr<RsaDevice> real_;
  std::map<int, rsa::Launch> held_;
};

inline Device OpenFaultyDevice(int number, Misbehaviour& how) {
  return {std::make_unique<FaultyBulkDevice>(OpenBulkDevice(number, bulk::kSchedulerCapacity),
                                             how.bulk),
          std::make_unique<FaultyRsaDevice>(number, DeviceUse::kCalls, how)};
}

}  // namespace gpussl::test
