// The private keys that an engine has been given.
#pragma once

#include <gpussl/gpussl.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "batching/common/devices/choices.h"
#include "batching/keys/key_file.h"
#include "batching/payloads/family.h"
#include "batching/schemes/codec.h"
#include "batching/schemes/key.h"
#include "batching/schemes/private_key.h"

namespace gpussl {
class HeldPipeline;
}

namespace gpussl::payloads {

// Any thread may use an EngineKey.
class EngineKey {
 public:
  // A backend sets `release`, and then the index, under its own lock.
  struct OnDevice {
    static constexpr uint32_t kNotLoaded = UINT32_MAX;

    std::atomic<uint32_t> index = kNotLoaded;
    std::function<void(uint32_t index)> release;
  };

  // Where a key that the daemon holds is.
  struct Holder {
    [[nodiscard]] std::string Explain(std::string_view cause) const {
      return "held key " + std::string(tag.name()) + ": " + std::string(cause);
    }

    KeyTag tag = {};
    std::shared_ptr<HeldPipeline> daemon;
    Offload offload = Offload::kAuto;
  };

  // The constructor copies the key. It throws Refusal, in which it calls the key `name`.
  EngineKey(const KeyOrReference& given, const std::string& name);
  EngineKey(const EngineKey&) = delete;
  EngineKey& operator=(const EngineKey&) = delete;
  ~EngineKey();

  [[nodiscard]] const Scheme& scheme() const { return state_->scheme(); }
  [[nodiscard]] Family family() const;
  [[nodiscard]] const Codec& codec() const { return *codec_; }
  [[nodiscard]] gpussl_key_facts Facts() const;

  // A reference needs UseThrough before it is used. That throws Refusal unless the daemon has the
  // key, for this user.
  void UseThrough(std::shared_ptr<HeldPipeline> daemon, Offload offload);
  [[nodiscard]] const Holder& holder() const { return holder_; }

  // Only a key that is no reference has a twin.
  [[nodiscard]] const PrivateKey& twin() const { return *twin_; }
  [[nodiscard]] Key& state() { return *state_; }
  [[nodiscard]] OnDevice& on_device(size_t position) { return on_device_.at(position); }

 private:
  void Copy(const EVP_PKEY* key);
  void ReferTo(const Reference& reference);

  Holder holder_;
  std::string public_info_;
  std::unique_ptr<PrivateKey> twin_;
  std::unique_ptr<Codec> codec_;
  std::optional<Key> state_;
  std::array<OnDevice, kMaxDevices> on_device_;
};

using KeyMap = std::unordered_map<uint32_t, std::shared_ptr<EngineKey>>;

// An engine's keys by their handles. Any thread may use these methods.
class Keys {
 public:
  [[nodiscard]] uint32_t Add(std::shared_ptr<EngineKey> key);
  // These two throw Refusal.
  [[nodiscard]] std::shared_ptr<EngineKey> At(uint32_t handle);
  void Forget(uint32_t handle);
  void ForgetAll() { keys_.clear(); }  // No other thread is left by then.

  // For returns at least the keys that descriptors name, so that no lock is needed for each.
  [[nodiscard]] KeyMap For(std::span<const gpussl_message> messages);
  [[nodiscard]] bool has_had_any() const { return has_had_any_; }

 private:
  std::atomic<bool> has_had_any_ = false;
  std::mutex mutex_;  // Guards what follows.
  KeyMap keys_;
  uint32_t last_serial_ = 0;
};

[[nodiscard]] std::string NoSuchKey(uint32_t handle);

// HashNumbered takes a gpussl_digest, and returns null for none.
[[nodiscard]] const Hash* HashNumbered(uint8_t digest);

}  // namespace gpussl::payloads
