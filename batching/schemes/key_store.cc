#include "batching/schemes/key_store.h"

#include <openssl/sha.h>

#include "batching/schemes/blinding_source.h"
#include "cuda/base/wiped.h"
#include "cuda/device/key_table.h"

namespace gpussl {

KeyStore::KeyStore(Shelf& shelf) : shelf_(shelf) {
  DrawFromKernel(salt_);
  entries_.reserve(kMaxDeviceKeys);
}

// Unlike EVP's, these functions never call the program's allocator.
KeyStore::Digest KeyStore::DigestOf(std::span<const uint8_t> key) const {
  Digest digest = {};
  Wiped<SHA256_CTX> hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, salt_.data(), salt_.size());
  SHA256_Update(&hash, key.data(), key.size());
  SHA256_Final(digest.data(), &hash);
  return digest;
}

KeyStore::Loaded KeyStore::Load(std::span<const uint8_t> key) {
  const Digest digest = DigestOf(key);
  if (const auto found = by_digest_.find(digest); found != by_digest_.end()) {
    AddReference(found->second);
    return {Outcome::kDone, found->second};
  }
  if (free_.empty() && !WipeOneUnused()) {
    if (entries_.size() == kMaxDeviceKeys) return {Outcome::kKeyLimit};
    free_.push_back(static_cast<Index>(entries_.size()));
    entries_.emplace_back();
  }

  const Index index = free_.back();
  std::optional<Facts> facts;
  try {
    facts = shelf_.Put(index, key);
  } catch (const NoRoomForKey&) {
    return {Outcome::kKeyLimit};
  }
  if (!facts) return {Outcome::kKeyInvalid};
  by_digest_.emplace(digest, index);
  free_.pop_back();
  entries_[index] = {digest, 1, *facts};
  return {Outcome::kDone, index};
}

void KeyStore::Release(Index index) {
  if (--entries_[index].references != 0) return;
  by_digest_.erase(entries_[index].digest);
  unused_.push_back(index);
}

bool KeyStore::WipeOneUnused() {
  if (unused_.empty()) return false;
  const Index index = unused_.back();
  unused_.pop_back();
  shelf_.Wipe(index, entries_[index].facts);
  free_.push_back(index);
  return true;
}

}  // namespace gpussl
