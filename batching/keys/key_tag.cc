#include "batching/keys/key_tag.h"

#include <openssl/sha.h>

#include <algorithm>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/text.h"
#include "batching/schemes/rsa/first_format.h"

namespace gpussl {
namespace {

bool IsLetterOrDigit(char c) {
  return (FoldLetter(c) >= 'a' && FoldLetter(c) <= 'z') || (c >= '0' && c <= '9');
}

std::string_view AsText(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

bool IsKeyName(std::string_view name) {
  const auto is_plain = [](char c) {
    return IsLetterOrDigit(c) || c == '.' || c == '-' || c == '_';
  };
  return !name.empty() && name.size() <= kLongestKeyName && IsLetterOrDigit(name[0]) &&
         std::ranges::all_of(name, is_plain);
}

// Unlike EVP's, these functions need no provider.
Fingerprint FingerprintOf(std::string_view public_info) {
  const ErrorsHidden hidden;
  const std::string info = FingerprintedInfo(public_info);
  Fingerprint digest = {};
  SHA256_CTX hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, info.data(), info.size());
  SHA256_Final(digest.data(), &hash);
  return digest;
}

Fingerprint FingerprintOf(std::span<const uint8_t> public_info) {
  return FingerprintOf(AsText(public_info));
}

KeyTag TagOf(std::string_view name, std::string_view public_info) {
  KeyTag tag = {.fingerprint = FingerprintOf(public_info)};
  name.copy(tag.text, sizeof(tag.text));
  return tag;
}

KeyTag TagOf(std::string_view name, std::span<const uint8_t> public_info) {
  return TagOf(name, AsText(public_info));
}

std::string InHex(const Fingerprint& fingerprint) {
  std::string text;
  for (const uint8_t byte : fingerprint) {
    for (const int half : {byte >> 4, byte & 15}) text += "0123456789abcdef"[half];
  }
  return text;
}

}  // namespace gpussl
