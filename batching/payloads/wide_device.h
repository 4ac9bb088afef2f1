// An RsaDevice for large payloads, which several threads share: one for each stream.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "batching/common/devices/key_store.h"
#include "batching/payloads/rsa_keys.h"

namespace gpussl::api {

// Any method may throw DeviceError.
class WideDevice : public std::enable_shared_from_this<WideDevice> {
 public:
  struct Loaded {
    KeyStore::Index index;
    int size;
    int exponent_limbs;
  };

  // `position` chooses which of each key's bindings is this device's.
  WideDevice(std::unique_ptr<RsaDevice> device, size_t position);

  [[nodiscard]] const DeviceInfo& info() const { return device_->info(); }
  [[nodiscard]] std::span<rsa::Job> jobs(int stream) const { return device_->jobs(stream); }

  // Load returns nothing if the device cannot take the key. It stays there until it is destroyed.
  [[nodiscard]] std::optional<Loaded> Load(RsaKey& key);
  void Start(int stream, const rsa::Launch& launch);
  // Await sleeps until all of a launch's jobs have a verdict, or returns false at `deadline`.
  [[nodiscard]] bool Await(int stream, const rsa::Launch& launch, Time deadline);

 private:
  struct Binding;

  const size_t position_;
  std::mutex mutex_;  // Guards the device's calls, and the keys.
  const std::unique_ptr<RsaDevice> device_;
  KeyStore keys_;
};

}  // namespace gpussl::api
