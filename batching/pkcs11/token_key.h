// All that the module has of one held key: its public half, its codec and a way to have it used.
#pragma once

#include <memory>

#include "batching/common/system/public_info.h"
#include "batching/keys/reference.h"
#include "batching/pkcs11/daemon_access.h"
#include "batching/schemes/codec.h"

namespace gpussl::pkcs11 {

// Any thread may use a TokenKey.
class TokenKey {
 public:
  // The constructor throws std::invalid_argument for a key of no scheme that this release knows.
  TokenKey(std::shared_ptr<DaemonAccess> daemon, const ListedKey& listed);
  TokenKey(const TokenKey&) = delete;
  TokenKey& operator=(const TokenKey&) = delete;
  ~TokenKey() { daemon_->Forget(state_); }

  [[nodiscard]] const Reference& reference() const { return reference_; }
  [[nodiscard]] const KeyTag& tag() const { return tag_; }
  [[nodiscard]] const PublicParts& parts() const { return parts_; }
  [[nodiscard]] const Scheme& scheme() const { return state_.scheme(); }
  [[nodiscard]] const Codec& codec() const { return *codec_; }
  [[nodiscard]] bool decrypts() const {
    return codec_->traits().pads && !codec_->traits().is_pss_only && !sign_only_;
  }

  // Run has the daemon do a request that the codec has made, and gives the caller's output, which
  // has the wish's OutputBytes. It throws Refusal.
  [[nodiscard]] Codec::Decoded Run(const Codec::Wish& wish, const Request& request,
                                   std::span<uint8_t> output) const;

 private:
  const std::shared_ptr<DaemonAccess> daemon_;
  const Reference reference_;
  const KeyTag tag_;
  const PublicParts parts_;
  const bool sign_only_;
  mutable Key state_;
  const std::unique_ptr<Codec> codec_;
};

}  // namespace gpussl::pkcs11
