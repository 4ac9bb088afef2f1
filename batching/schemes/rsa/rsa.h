// RSA. A request's input is a padded block, and its output the block's private root.
#pragma once

#include "batching/schemes/private_key.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "cuda/rsa/task.h"

namespace gpussl {

// A variant of decryption: the input's RejectionSeed follows the root.
inline constexpr uint32_t kWithRejectionSeed = 1;

// These are OpenSSL's own limits.
inline constexpr int kLeastRsaBits = 512;
inline constexpr int kMostRsaBits = 16384;

[[nodiscard]] std::unique_ptr<PrivateKey> OpenRsaKey(const Scheme& scheme,
                                                     const PKCS8_PRIV_KEY_INFO& info);
[[nodiscard]] std::unique_ptr<Codec> MakeRsaCodec(const Scheme& scheme, const X509_ALGOR& algorithm,
                                                  std::span<const uint8_t> public_key);

// A row with a kernel has the keys that its size takes. One more has all the others.
constexpr Scheme RsaRow(std::string_view name, std::string_view title, int bits,
                        Duration nominal_cost, int kernel_family) {
  const bool has_kernel = kernel_family != Scheme::kNoKernel;
  const auto bytes = static_cast<size_t>(bits / 8);
  return {.name = name,
          .title = title,
          .algorithm = kRsa,
          .type = "RSA",
          .oid = "1.2.840.113549.1.1.1",
          .other_oid = "1.2.840.113549.1.1.10",
          .bits = bits,
          .can_generate = has_kernel && bits >= 2048,
          .input = InputKind::kBlock,
          .longest_input = bytes,
          .longest_output = bytes + sizeof(RejectionSeed),
          .nominal_cost = nominal_cost,
          .open = OpenRsaKey,
          .codec = MakeRsaCodec,
          .kernel_family = kernel_family,
          .kernel_size = has_kernel ? rsa::SizeFor(bits / 2, bits / 2) : 0,
          .secret_bits = bits / 2,
          .kernel_variants = UINT32_MAX};
}

// RsaSchemeOf returns the first row that is long enough, or else the last.
[[nodiscard]] const Scheme& RsaSchemeOf(int modulus_bits);
// This one takes an RSAPublicKey of PKCS#1, and throws std::invalid_argument.
[[nodiscard]] const Scheme& RsaSchemeOf(std::span<const uint8_t> public_key);

}  // namespace gpussl
