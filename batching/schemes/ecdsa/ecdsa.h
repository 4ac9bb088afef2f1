// ECDSA. A request's input is a digest, and its output is r and then s, each big-endian and as long
// as the group's order.
//
// Variant 0 takes a fresh nonce. Any other is the NID of the digest with which RFC 6979 derives the
// nonce, and needs OpenSSL 3.2 where the key is. That stays on the CPU: a fault in a second
// signature with the same nonce gives away the key, and a GPU is the likelier to have one.
#pragma once

#include <vector>

#include "batching/schemes/private_key.h"

namespace gpussl {

// A caller cuts a longer digest to this, which changes nothing.
inline constexpr size_t kLongestEcdsaDigest = 128;

[[nodiscard]] std::unique_ptr<PrivateKey> OpenEcdsaKey(const Scheme& scheme,
                                                       const PKCS8_PRIV_KEY_INFO& info);
[[nodiscard]] std::unique_ptr<Codec> MakeEcdsaCodec(const Scheme& scheme,
                                                    const X509_ALGOR& algorithm,
                                                    std::span<const uint8_t> public_key);

// The kernels' sizes are P-256 and P-384, in that order.
constexpr Scheme EcdsaRow(std::string_view name, std::string_view title, const char* curve,
                          int bits, Duration nominal_cost, int kernel_family) {
  return {.name = name,
          .title = title,
          .algorithm = kEcdsa,
          .type = "EC",
          .oid = "1.2.840.10045.2.1",
          .curve = curve,
          .bits = bits,
          .input = InputKind::kDigest,
          .longest_input = kLongestEcdsaDigest,
          .longest_output = 2 * static_cast<size_t>((bits + 7) / 8),
          .nominal_cost = nominal_cost,
          .open = OpenEcdsaKey,
          .codec = MakeEcdsaCodec,
          .kernel_family = kernel_family,
          .kernel_size = bits == 384 ? 1 : 0,
          .secret_bits = bits};
}

// LongestEcdsaDer is the room that EcdsaToDer needs for a signature of that length.
constexpr size_t LongestEcdsaDer(size_t raw_bytes) { return raw_bytes + 9; }
// EcdsaToDer writes a signature as X.509 and TLS have it, and returns its length. The two may not
// overlap. It throws std::length_error if there is no room.
size_t EcdsaToDer(std::span<const uint8_t> raw, std::span<uint8_t> der);

}  // namespace gpussl
