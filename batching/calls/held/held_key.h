// One key that the daemon holds, and who may use it.
#pragma once

#include <openssl/rsa.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "batching/common/stats/counters.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/key_tag.h"
#include "batching/keys/stored_key.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "batching/schemes/rsa/key_numbers.h"

namespace gpussl {

// A client as the kernel identifies it.
struct KeyUser {
  std::optional<uid_t> uid;  // Absent if the number may stand for anyone.
  // Root in a container that shares the host's network can reach the abstract name, so only one who
  // came by the socket's file has every key.
  bool is_host_root = false;
  std::string in_words;  // For the log.
};

using RsaPtr = OsslPtr<RSA, RSA_free>;

struct StoredRsa {
  // Open makes a new object each time. It throws std::invalid_argument unless the key is whole.
  [[nodiscard]] RsaPtr Open() const;

  std::vector<uid_t> allowed;
  std::shared_ptr<const WipedBytes> pkcs8;
};

struct KeyUses {
  Count on_device, on_cpu;
};

// Any thread may use a HeldKey.
class HeldKey {
 public:
  // It goes on counting from `before`, if that was the same key.
  HeldKey(std::string_view name, StoredRsa stored, const HeldKey* before);

  [[nodiscard]] const KeyTag& tag() const { return tag_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] KeyUses& uses() const { return *uses_; }
  [[nodiscard]] const std::vector<uid_t>& allowed() const { return allowed_; }
  [[nodiscard]] bool Allows(const KeyUser& user) const;

  // Raise does the private operation on this thread. It returns false if `input` is not below the
  // modulus, or the key has been withdrawn or gives wrong results. Both spans are of bytes().
  [[nodiscard]] bool Raise(std::span<const uint8_t> input, std::span<uint8_t> output);
  // CopyForDevice returns false if the kernels do not take this key, or it has been withdrawn.
  [[nodiscard]] bool CopyForDevice(rsa::PrivateKey& key);
  [[nodiscard]] const ImplicitRejection& rejection() const { return rejection_; }

  // Withdraw wipes the key, once the operations that have begun are over.
  void Withdraw();
  [[nodiscard]] bool withdrawn() const { return withdrawn_.load(std::memory_order_relaxed); }

 private:
  HeldKey(std::string_view name, StoredRsa& stored, const RSA* key, const HeldKey* before);

  const KeyTag tag_;
  const size_t bytes_;
  const std::vector<uid_t> allowed_;
  const ImplicitRejection rejection_;
  const std::shared_ptr<KeyUses> uses_;
  std::atomic<bool> withdrawn_ = false;

  std::mutex mutex_;
  std::optional<StoredRsa> stored_;
  // Each thread borrows a copy, since those that shared one would queue for its blinding. A copy
  // comes here once one of its results has been verified.
  std::vector<RsaPtr> copies_;
};

}  // namespace gpussl
