// What names a key that the daemon holds.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace gpussl {

inline constexpr size_t kLongestKeyName = 128;

// The SHA-256 digest of a key's SubjectPublicKeyInfo, as PrivateKey::PublicInfo gives it.
using Fingerprint = std::array<uint8_t, 32>;

// A KeyTag holds no secret and no pointer, so it can lie in shared memory. With the fingerprint, a
// reference never reaches another key that has since been given its name.
struct KeyTag {
  [[nodiscard]] std::string_view name() const { return {text, strnlen(text, sizeof(text))}; }

  char text[kLongestKeyName];
  Fingerprint fingerprint;
};

// A name is safe in a path, on a terminal and in a metric's label.
[[nodiscard]] bool IsKeyName(std::string_view name);
inline constexpr const char* kKeyNameRule =
    "a key's name has up to 128 letters, digits, dots, hyphens and underscores, and begins with a "
    "letter or a digit";

// These take the SubjectPublicKeyInfo of a PrivateKey or of a Reference, and throw
// std::invalid_argument if it is damaged.
[[nodiscard]] Fingerprint FingerprintOf(std::string_view public_info);
[[nodiscard]] Fingerprint FingerprintOf(std::span<const uint8_t> public_info);
[[nodiscard]] KeyTag TagOf(std::string_view name, std::string_view public_info);
[[nodiscard]] KeyTag TagOf(std::string_view name, std::span<const uint8_t> public_info);

[[nodiscard]] std::string InHex(const Fingerprint& fingerprint);

}  // namespace gpussl
