// The module's way to the daemon, by the settings in the environment.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "batching/common/devices/choices.h"
#include "batching/keys/key_tag.h"
#include "batching/keys/listing.h"
#include "batching/pkcs11/cryptoki.h"
#include "batching/schemes/key.h"
#include "batching/schemes/request.h"

namespace gpussl {
class Gateway;
}

namespace gpussl::pkcs11 {

// Any thread may use a DaemonAccess. Its methods wait for a daemon that is restarting, and throw
// Refusal.
class DaemonAccess {
 public:
  explicit DaemonAccess(bool may_start_threads);
  DaemonAccess(const DaemonAccess&) = delete;
  DaemonAccess& operator=(const DaemonAccess&) = delete;
  ~DaemonAccess();

  // WhyAbsent is empty once the daemon has answered, whatever becomes of it later.
  [[nodiscard]] std::string WhyAbsent();
  [[nodiscard]] std::vector<ListedKey> List();
  // Call returns the length of the output, for all of which there must be room.
  [[nodiscard]] size_t Call(Key& key, const KeyTag& tag, const Request& request,
                            std::span<uint8_t> output);
  // Forget is for a key that no call is using.
  void Forget(const Key& key) noexcept;

 private:
  Offload offload_ = Offload::kAuto;
  std::string bad_setting_;
  std::unique_ptr<Gateway> gateway_;
  std::atomic<bool> has_answered_ = false;
};

}  // namespace gpussl::pkcs11
