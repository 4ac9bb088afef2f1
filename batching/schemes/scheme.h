// The table of schemes: a constant row for each algorithm and size. Code above this folder asks the
// row, and names no scheme.
#pragma once

#include <openssl/x509.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "batching/common/stats/counters.h"
#include "batching/common/system/clock.h"

namespace gpussl {

class Codec;
class PrivateKey;

enum class InputKind : uint8_t {
  kBlock,    // As long as the modulus, padded, and below it.
  kDigest,   // Of any length. Only as many bits as the group's order has are used.
  kMessage,  // The whole of it.
  kMu,       // FIPS 204's digest of the public key, the context and the message.
};

// Arrays that a scheme indexes have this many places, so that a new row changes no format.
inline constexpr size_t kMostSchemes = 32;
inline constexpr size_t kMostKernelFamilies = 5;
// No scheme's limits exceed these.
inline constexpr size_t kLongestInput = size_t{16} << 20;
inline constexpr size_t kLongestOutput = 8 << 10;

struct Scheme {
  static constexpr int kNoKernel = -1;

  [[nodiscard]] size_t index() const;
  [[nodiscard]] bool has_kernel() const { return kernel_family != kNoKernel; }

  std::string_view name;   // As `gpussl key generate --type` has it.
  std::string_view title;  // As people write it.
  Algorithm algorithm;     // Its counters.

  const char* type;                 // OpenSSL's name for its keys.
  const char* oid;                  // Of their algorithm, since an old OpenSSL has no name for it.
  const char* other_oid = nullptr;  // That of keys which differ only in what callers may pad.
  const char* curve = nullptr;
  int bits;  // Of the longest modulus or of the group's order, or else the key's nominal size.
  unsigned long least_openssl = 0;  // As OpenSSL_version_num gives it.
  bool can_generate = true;

  InputKind input;
  size_t longest_input;
  size_t longest_output;  // With any extra output.
  Duration nominal_cost;  // On a typical core.

  // `open` gives its twin in OpenSSL, and throws std::invalid_argument. It may choose another row
  // of the same type.
  std::unique_ptr<PrivateKey> (*open)(const Scheme&, const PKCS8_PRIV_KEY_INFO&);
  // `codec` takes the two parts of a SubjectPublicKeyInfo, and throws likewise.
  std::unique_ptr<Codec> (*codec)(const Scheme&, const X509_ALGOR&, std::span<const uint8_t>);

  int kernel_family = kNoKernel;  // The place of its SigningKernel among a device's.
  int kernel_size = 0;            // Which of that family's sizes it is.
  int secret_bits = 0;            // Of the longest exponent or scalar that its kernel takes.
  uint32_t kernel_variants = 1;   // Its kernel takes a Request whose variant is below this.
};

// What routing knows of one key.
struct KeyKind {
  const Scheme* scheme;
  std::optional<CpuReason> why_cpu_only;
  int secret_bits = 0;  // A kernel's time is in proportion to this.
};

// UsualKind is that of a key of which only the scheme is known.
[[nodiscard]] inline KeyKind UsualKind(const Scheme& scheme) {
  return {&scheme, scheme.has_kernel() ? std::nullopt : std::optional(CpuReason::kNoKernel),
          scheme.secret_bits};
}

// The order of the rows is part of the channel's format.
[[nodiscard]] std::span<const Scheme> Schemes();
inline size_t Scheme::index() const { return this - Schemes().data(); }

// SchemeNamed returns null if there is none.
[[nodiscard]] const Scheme* SchemeNamed(std::string_view name);

// SchemeOf takes the two parts of a SubjectPublicKeyInfo. Without the second it gives the first row
// of that type. It uses no provider, and throws std::invalid_argument, which names the algorithm or
// the curve that is not among the schemes.
[[nodiscard]] const Scheme& SchemeOf(const X509_ALGOR& algorithm,
                                     std::span<const uint8_t> public_key = {});

// RequireOpenSslFor throws std::invalid_argument, which says why, if the running one is too old.
void RequireOpenSslFor(const Scheme& scheme);

}  // namespace gpussl
