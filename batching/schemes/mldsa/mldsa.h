// ML-DSA, as FIPS 204 has it. A request's input is mu, and its output the signature.
#pragma once

#include <array>

#include "batching/schemes/private_key.h"

namespace gpussl {

inline constexpr uint32_t kMldsaDeterministic = 1;  // A variant. The usual one is hedged.
inline constexpr uint32_t kMldsaVariants = 2;
inline constexpr size_t kMuBytes = 64;
using Mu = std::array<uint8_t, kMuBytes>;

[[nodiscard]] std::unique_ptr<PrivateKey> OpenMldsaKey(const Scheme& scheme,
                                                       const PKCS8_PRIV_KEY_INFO& info);
[[nodiscard]] std::unique_ptr<Codec> MakeMldsaCodec(const Scheme& scheme,
                                                    const X509_ALGOR& algorithm,
                                                    std::span<const uint8_t> public_key);

constexpr Scheme MldsaRow(std::string_view name, const char* title, const char* oid, int bits,
                          size_t signature_bytes, Duration nominal_cost, int kernel_family) {
  return {.name = name,
          .title = title,
          .algorithm = kMldsa,
          .type = title,
          .oid = oid,
          .bits = bits,
          .least_openssl = 0x30500000,
          .input = InputKind::kMu,
          .longest_input = kMuBytes,
          .longest_output = signature_bytes,
          .nominal_cost = nominal_cost,
          .open = OpenMldsaKey,
          .codec = MakeMldsaCodec,
          .kernel_family = kernel_family,
          .secret_bits = bits,
          .kernel_variants = kMldsaVariants};
}

// A MuHasher turns one message into mu. It needs no ML-DSA of OpenSSL's, and throws std::bad_alloc.
class MuHasher {
 public:
  // `public_key` is raw, as in a SubjectPublicKeyInfo's BIT STRING. What follows is taken as it is,
  // as FIPS 204's internal function would take it.
  explicit MuHasher(std::span<const uint8_t> public_key);
  // `spare` is what another released, which saves making a context.
  MuHasher(const MuHasher& other, MdCtxPtr spare = nullptr);
  MuHasher& operator=(const MuHasher&) = delete;

  // AddContext comes first for an ordinary signature, even with no context. It takes up to 255
  // bytes.
  void AddContext(std::span<const uint8_t> context);
  void Add(std::span<const uint8_t> bytes);
  [[nodiscard]] Mu Finish();
  [[nodiscard]] MdCtxPtr Release() && { return std::move(hash_); }

 private:
  void Start();

  MdCtxPtr hash_{EVP_MD_CTX_new()};
};

}  // namespace gpussl
