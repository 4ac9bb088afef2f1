#include "batching/schemes/rsa/key_store.h"

#include <openssl/sha.h>

#include "batching/schemes/blinding_source.h"
#include "cuda/base/wiped.h"
#include "cuda/rsa/key_setup.h"

namespace gpussl {

KeyStore::KeyStore(RsaDevice& device) : device_(device) { DrawFromKernel(salt_); }

// Unlike EVP's, these functions never call the program's allocator.
KeyStore::Digest KeyStore::DigestOf(const rsa::PrivateKey& key) const {
  Digest digest = {};
  Wiped<SHA256_CTX> hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, salt_.data(), salt_.size());
  SHA256_Update(&hash, &key, sizeof(key));
  SHA256_Final(digest.data(), &hash);
  return digest;
}

KeyStore::Loaded KeyStore::Load(const rsa::PrivateKey& key) {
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

  Wiped<rsa::KeyImage> image;
  const std::optional<int> size = rsa::PrepareKey(key, image);
  if (!size) return {Outcome::kKeyInvalid};
  const Index index = free_.back();
  device_.StoreKey(index, image);
  by_digest_.emplace(digest, index);
  free_.pop_back();
  entries_[index] = {digest, 1, *size, image.exponent_limbs};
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
  device_.WipeKey(index);
  free_.push_back(index);
  return true;
}

}  // namespace gpussl
