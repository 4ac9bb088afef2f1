// The RSA keys that an engine has imported.
#pragma once

#include <openssl/rsa.h>

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "batching/calls/client/key.h"
#include "batching/calls/client/process.h"
#include "batching/common/padding/implicit_rejection.h"
#include "batching/common/system/ossl_ptr.h"

namespace gpussl::api {

struct RsaKey {
  // The constructor throws Refusal.
  RsaKey(EVP_PKEY* from, std::shared_ptr<Gateway> to);
  RsaKey(const RsaKey&) = delete;
  RsaKey& operator=(const RsaKey&) = delete;
  ~RsaKey();

  const OsslPtr<RSA, RSA_free> rsa;  // A copy, with OpenSSL's own method.
  const bool pss_only;
  const KeyNumbers numbers;
  std::vector<uint8_t> modulus;
  const ImplicitRejection rejection;
  Key on_device;
  // By device: what keeps the key on a WideDevice, whose lock guards it.
  std::array<std::shared_ptr<void>, kMaxDevices> wide;
  const std::shared_ptr<Gateway> gateway;
};

using RsaKeyMap = std::map<uint32_t, std::shared_ptr<RsaKey>>;

// Any thread may use these methods.
class RsaKeys {
 public:
  explicit RsaKeys(Target target) : gateway_(std::make_shared<Gateway>(std::move(target))) {}

  // These two throw Refusal.
  uint32_t Import(EVP_PKEY* key);
  void Forget(uint32_t handle);
  // Find returns null for an unknown handle.
  [[nodiscard]] std::shared_ptr<RsaKey> Find(uint32_t handle);

 private:
  const std::shared_ptr<Gateway> gateway_;
  std::mutex mutex_;
  RsaKeyMap keys_;
  uint32_t last_handle_ = 0;
};

}  // namespace gpussl::api
