// One name's file, and the keys in it that work.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "batching/keys/claims.h"
#include "batching/keys/file_stamp.h"
#include "batching/keys/held_key.h"

namespace gpussl {

// For as long as its keys work, it has a claim on the edition that they came from. One thread at a
// time may use it, and the folder must outlive it.
class FollowedFile {
 public:
  FollowedFile(const KeyFolder& folder, std::string name)
      : folder_(folder), name_(std::move(name)) {}
  FollowedFile(const FollowedFile&) = delete;
  FollowedFile& operator=(const FollowedFile&) = delete;
  // The destructor withdraws the keys.
  ~FollowedFile();

  // Follow takes the file's status as it is now. It and EndGraces return whether the terms of a key
  // have changed. If Follow throws, the terms are unknown, and this object must go.
  bool Follow(const struct stat& status);
  bool EndGraces();

  // KeyWith returns null if no key that works has that fingerprint. One that cannot be opened may
  // have any.
  [[nodiscard]] std::shared_ptr<HeldKey> KeyWith(const Fingerprint& fingerprint) const;
  [[nodiscard]] const KeyFolder& folder() const { return folder_; }
  [[nodiscard]] const KeyUses& uses() const { return *uses_; }

 private:
  struct Working {
    std::shared_ptr<HeldKey> key;
    Edition pkcs8;
    std::optional<int64_t> until;  // For a replaced key.
  };

  bool Read();
  void Adopt(const StoredKey& stored, const struct stat& status);

  const KeyFolder& folder_;
  const std::string name_;
  const std::shared_ptr<KeyUses> uses_ = std::make_shared<KeyUses>();
  std::optional<FileStamp> stamp_;
  bool is_settled_ = false;  // The file cannot change without changing its stamp.
  std::optional<Edition> edition_;
  std::vector<Working> keys_;
};

}  // namespace gpussl
