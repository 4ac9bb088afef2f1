// The keys that one family of kernels has on a device.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batching/schemes/outcome.h"
#include "cuda/device/device.h"

namespace gpussl {

// A KeyStore holds each key once, however many clients load it: a client gets a reference only by
// showing the whole key. One thread at a time may use it.
class KeyStore {
 public:
  using Index = uint32_t;

  // What is public about a key that is on the device.
  struct Facts {
    int size = 0;  // Scheme::kernel_size.
    uint32_t secret_limbs = 0;
    void* image = nullptr;
  };
  // Where the keys really are. Both methods throw DeviceError.
  class Shelf {
   public:
    // Put takes any bytes, and returns nothing if they are no key.
    [[nodiscard]] virtual std::optional<Facts> Put(Index index, std::span<const uint8_t> key) = 0;
    virtual void Wipe(Index index, const Facts& facts) = 0;

   protected:
    ~Shelf() = default;
  };
  // `index` has a reference if `outcome` is kDone.
  struct Loaded {
    Outcome outcome;
    Index index = 0;
  };

  explicit KeyStore(Shelf& shelf);

  // Load throws DeviceError.
  [[nodiscard]] Loaded Load(std::span<const uint8_t> key);
  void AddReference(Index index) { ++entries_[index].references; }
  // A key that loses its last reference stays on the device until WipeOneUnused reaches it.
  void Release(Index index);
  // WipeOneUnused returns false if there was none. It throws DeviceError.
  bool WipeOneUnused();

  // Any thread may ask for the facts of a key that has a reference.
  [[nodiscard]] const Facts& FactsOf(Index index) const { return entries_[index].facts; }
  // count includes the keys that are not wiped yet.
  [[nodiscard]] size_t count() const { return by_digest_.size() + unused_.size(); }

 private:
  using Digest = std::array<uint8_t, 32>;

  struct Entry {
    Digest digest = {};
    uint32_t references = 0;
    Facts facts;
  };

  [[nodiscard]] Digest DigestOf(std::span<const uint8_t> key) const;

  Shelf& shelf_;
  Digest salt_ = {};  // Makes the digests, which do choose branches, unrelated to the keys.
  std::vector<Entry> entries_;  // They never move.
  std::map<Digest, Index> by_digest_;
  std::vector<Index> unused_;
  std::vector<Index> free_;
};

}  // namespace gpussl
