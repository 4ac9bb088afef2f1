// Ed25519. A request's input is the context, if there is one, and then the whole message.
#pragma once

#include "batching/schemes/private_key.h"

namespace gpussl {

// RFC 8032's instances. All but the first need OpenSSL 3.2 where the key is, and the last 3.4.
enum class EddsaInstance : uint8_t {
  kPure,
  kContext,
  kPrehash,
  kPrehashed,  // The same, but the message is already its SHA-512 digest.
};

constexpr uint32_t EddsaVariant(EddsaInstance instance, uint8_t context_bytes) {
  return static_cast<uint32_t>(instance) | uint32_t{context_bytes} << 8;
}

[[nodiscard]] std::unique_ptr<PrivateKey> OpenEddsaKey(const Scheme& scheme,
                                                       const PKCS8_PRIV_KEY_INFO& info);
[[nodiscard]] std::unique_ptr<Codec> MakeEddsaCodec(const Scheme& scheme,
                                                    const X509_ALGOR& algorithm,
                                                    std::span<const uint8_t> public_key);

constexpr Scheme Ed25519Row() {
  return {.name = "ed25519",
          .title = "Ed25519",
          .algorithm = kEddsa,
          .type = "ED25519",
          .oid = "1.3.101.112",
          .bits = 256,
          .input = InputKind::kMessage,
          .longest_input = kLongestInput,
          .longest_output = 64,
          .nominal_cost = 40us,
          .open = OpenEddsaKey,
          .codec = MakeEddsaCodec};
}

}  // namespace gpussl
