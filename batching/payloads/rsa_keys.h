// The RSA keys that an engine has imported.
#pragma once

#include <gpussl/gpussl.h>
#include <openssl/rsa.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "batching/common/devices/choices.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/key.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "batching/schemes/rsa/key_numbers.h"

namespace gpussl::payloads {

struct RsaKey {
  static constexpr uint32_t kNotLoaded = UINT32_MAX;
  // A backend sets `release`, and then the index, under its own lock.
  struct OnDevice {
    std::atomic<uint32_t> index = kNotLoaded;
    std::function<void(uint32_t index)> release;
  };

  // The constructor throws Refusal.
  explicit RsaKey(EVP_PKEY* from);
  RsaKey(const RsaKey&) = delete;
  RsaKey& operator=(const RsaKey&) = delete;
  ~RsaKey();

  const OsslPtr<RSA, RSA_free> rsa;  // A copy, with OpenSSL's own method.
  const bool pss_only;
  const KeyNumbers numbers;
  const ImplicitRejection rejection;
  std::vector<uint8_t> modulus;
  Key state;
  std::array<OnDevice, kMaxDevices> on_device;
};

using RsaKeyMap = std::unordered_map<uint32_t, std::shared_ptr<RsaKey>>;

// Any thread may use these methods.
class RsaKeys {
 public:
  // These two throw Refusal.
  uint32_t Import(EVP_PKEY* key);
  void Forget(uint32_t handle);
  void ForgetAll() { keys_.clear(); }  // No other thread is left by then.
  // For returns at least the keys that descriptors name, so that no lock is needed for each.
  [[nodiscard]] RsaKeyMap For(std::span<const gpussl_message> messages);

 private:
  std::mutex mutex_;
  RsaKeyMap keys_;
  uint32_t last_handle_ = 0;
};

}  // namespace gpussl::payloads
