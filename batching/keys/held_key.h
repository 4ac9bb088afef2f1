// One key that the daemon holds, and who may use it.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "batching/common/stats/counters.h"
#include "batching/keys/key_tag.h"
#include "batching/keys/stored_key.h"
#include "batching/schemes/private_key.h"

namespace gpussl {

struct KeyUses {
  Count on_device, on_cpu;
};

// Any thread may use a HeldKey.
class HeldKey {
 public:
  // Nobody may use it before SetTerms. The keys of one name share their `uses`.
  HeldKey(std::string_view name, const WipedBytes& pkcs8, std::shared_ptr<KeyUses> uses);

  // The fingerprint is zeros for a key that cannot be opened.
  [[nodiscard]] const KeyTag& tag() const { return tag_; }
  [[nodiscard]] bool can_be_opened() const { return problem_.empty(); }
  [[nodiscard]] KeyUses& uses() const { return *uses_; }

  // This number changes whenever the methods below may have come to give other answers. Read it
  // first, and their answers hold for as long as it stays the same.
  [[nodiscard]] uint64_t terms() const { return terms_number_.load(); }
  // Allows knows only of explicit grants.
  [[nodiscard]] bool Allows(uid_t uid) const;
  [[nodiscard]] bool AllowsRemote(const std::string& who) const;
  // IsFile says whether this is the key's file, which whoever can read has the key anyway.
  [[nodiscard]] bool IsFile(dev_t device, ino_t inode) const;
  [[nodiscard]] bool sign_only() const;
  // Open returns null once the key is withdrawn. It throws std::invalid_argument with the cause.
  [[nodiscard]] std::shared_ptr<const PrivateKey> Open() const;

  void SetTerms(const KeyTerms& terms, const struct stat& file);
  // After Withdraw nobody may use the key, and it is wiped when its last user lets go.
  void Withdraw();

 private:
  KeyTag tag_ = {};
  std::string problem_;
  const std::shared_ptr<KeyUses> uses_;
  std::atomic<uint64_t> terms_number_ = 0;

  mutable std::mutex mutex_;
  std::shared_ptr<const PrivateKey> key_;
  KeyTerms terms_;
  std::optional<std::pair<dev_t, ino_t>> file_;  // Absent while nobody may use the key.
};

}  // namespace gpussl
