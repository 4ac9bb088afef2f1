// The keys that a device holds.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <vector>

#include "batching/schemes/outcome.h"
#include "cuda/device/device.h"

namespace gpussl {

// A KeyStore holds each key once, however many clients load it: a client gets a reference only by
// showing the whole key. One thread at a time may use it.
class KeyStore {
 public:
  using Index = uint32_t;

  // `index` has a reference if `outcome` is kDone.
  struct Loaded {
    Outcome outcome;
    Index index = 0;
  };

  explicit KeyStore(RsaDevice& device);

  // Load throws DeviceError.
  [[nodiscard]] Loaded Load(const rsa::PrivateKey& key);
  void AddReference(Index index) { ++entries_[index].references; }
  // A key that loses its last reference stays on the device until WipeOneUnused reaches it.
  void Release(Index index);
  // WipeOneUnused returns false if there was none. It throws DeviceError.
  bool WipeOneUnused();

  [[nodiscard]] int SizeOf(Index index) const { return entries_[index].size; }
  [[nodiscard]] uint32_t ExponentLimbsOf(Index index) const {
    return entries_[index].exponent_limbs;
  }
  // count includes the keys that are not wiped yet.
  [[nodiscard]] size_t count() const { return by_digest_.size() + unused_.size(); }

 private:
  using Digest = std::array<uint8_t, 32>;

  struct Entry {
    Digest digest = {};
    uint32_t references = 0;
    int size = 0;
    uint32_t exponent_limbs = 0;
  };

  [[nodiscard]] Digest DigestOf(const rsa::PrivateKey& key) const;

  RsaDevice& device_;
  Digest salt_ = {};  // Makes the digests, which do choose branches, unrelated to the keys.
  std::vector<Entry> entries_;
  std::map<Digest, Index> by_digest_;
  std::vector<Index> unused_;
  std::vector<Index> free_;
};

}  // namespace gpussl
