// What the twins that sign through EVP share.
#pragma once

#include "batching/schemes/private_key.h"

namespace gpussl {

class EvpKey : public PrivateKey {
 protected:
  // The constructor throws std::invalid_argument unless the key is whole and its halves match.
  EvpKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info);

  [[nodiscard]] EVP_PKEY* key() const { return key_.get(); }
  // SignWhole is for an algorithm that hashes for itself. `parameters` may be null.
  [[nodiscard]] Result SignWhole(std::span<const uint8_t> message, const OSSL_PARAM* parameters,
                                 std::span<uint8_t> output) const;

 private:
  EvpKey(const Scheme& scheme, PkeyPtr key);

  const PkeyPtr key_;
};

}  // namespace gpussl
