// What is public about a stored key.
#pragma once

#include <optional>
#include <string>

#include "batching/common/stats/json_writer.h"
#include "batching/keys/key_tag.h"
#include "batching/keys/stored_key.h"
#include "batching/schemes/scheme.h"

namespace gpussl::cli {

struct KeyFacts {
  // Size is the bits of a modulus, and otherwise the scheme's name.
  [[nodiscard]] std::string Size() const;

  const Scheme* scheme = nullptr;
  int bits = 0;
  std::string public_info;  // As the daemon has it.
  Fingerprint fingerprint = {};
};

// These two throw std::runtime_error, in which they call the key `in_words`.
[[nodiscard]] KeyFacts FactsOf(const StoredKey::Version& key, const std::string& in_words);
// Unlike the daemon's, this SubjectPublicKeyInfo has any restrictions on the key's use.
[[nodiscard]] std::string TruePublicInfoOf(const StoredKey::Version& key,
                                           const std::string& in_words);

// A key that this OpenSSL cannot open has no facts, but can still be replaced, or lose a user.
[[nodiscard]] std::optional<KeyFacts> FactsIfKnown(const StoredKey::Version& key);

// These add members to the open object.
void DescribeVersion(const StoredKey::Version& key, JsonWriter& json);
void DescribeKey(const StoredKey& key, JsonWriter& json);

// InUtc writes seconds since 1970 as RFC 3339 does.
[[nodiscard]] std::string InUtc(int64_t seconds);

}  // namespace gpussl::cli
