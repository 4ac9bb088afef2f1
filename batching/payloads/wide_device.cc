#include "batching/payloads/wide_device.h"

#include <algorithm>
#include <thread>

#include "batching/common/system/private_context.h"
#include "cuda/base/wiped.h"

namespace gpussl::api {

struct WideDevice::Binding {
  Binding() = default;
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  ~Binding() {
    if (!owner) return;
    try {
      const std::lock_guard lock(owner->mutex_);
      owner->keys_.Release(loaded.index);
      owner->keys_.WipeOneUnused();
    } catch (const std::exception&) {
      // The key goes with the device's memory.
    }
  }

  std::shared_ptr<WideDevice> owner;
  Loaded loaded = {};
};

WideDevice::WideDevice(std::unique_ptr<RsaDevice> device, size_t position)
    : position_(position), device_(std::move(device)), keys_(*device_) {}

std::optional<WideDevice::Loaded> WideDevice::Load(RsaKey& key) {
  if (key.on_device.WhyCpuOnly()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<void>& bound = key.wide.at(position_);
  if (bound) return static_cast<const Binding*>(bound.get())->loaded;

  const auto binding = std::make_shared<Binding>();
  Wiped<rsa::PrivateKey> numbers;
  CopyKey(key.numbers, numbers);
  const auto [outcome, index] = keys_.Load(numbers);
  if (outcome != Outcome::kDone) return std::nullopt;
  binding->owner = shared_from_this();
  binding->loaded = {index, keys_.SizeOf(index), static_cast<int>(keys_.ExponentLimbsOf(index))};
  bound = binding;
  return binding->loaded;
}

void WideDevice::Start(int stream, const rsa::Launch& launch) {
  const std::lock_guard lock(mutex_);
  device_->Start(stream, launch);
}

bool WideDevice::Await(int stream, const rsa::Launch& launch, Time deadline) {
  constexpr int kNapsPerHealthCheck = 32;
  const Time began = Clock::now();
  int naps = 0;
  for (rsa::Job& job : jobs(stream).first(launch.count)) {
    while (VerdictOf(job) == rsa::kPending) {
      const Time now = Clock::now();
      const bool overdue = now >= deadline;
      if (overdue || ++naps % kNapsPerHealthCheck == 0) {
        const std::lock_guard lock(mutex_);
        device_->CheckHealth(stream);
      }
      if (overdue) return false;
      // The later a launch is, the less a prompt look gains.
      std::this_thread::sleep_for(std::clamp<Duration>((now - began) / 64, 100us, 10ms));
    }
  }
  return true;
}

}  // namespace gpussl::api
