// A held key as it lies in the daemon's folder: lines of text, and PEM blocks.
//
//   gpussl held key 2
//   allow 33 1001 deploy@web*           uids of this host, and users of other hosts
//   sign-only                           if the key may not decrypt
//   -----BEGIN PRIVATE KEY-----         PKCS#8
//   -----BEGIN CERTIFICATE-----         the chain of the key above, if it has one
//   replaced, works until 1790000000    for each earlier key, newest first: the end of its grace,
//   -----BEGIN GPUSSL REPLACED KEY----- its PKCS#8, and its chain likewise
//
// Version 1 has only the first two lines, with uids, and the key. OpenSSL skips what it does not
// know, so the file is also an ordinary key file.
#pragma once

#include <sys/types.h>

#include <ctime>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/base/wiped.h"

namespace gpussl {

inline constexpr std::string_view kHeldKeyHeading = "gpussl held key ";
inline constexpr size_t kLargestStoredKey = 4 << 20;

// Who may use a name's keys, and for what.
struct KeyTerms {
  bool operator==(const KeyTerms&) const = default;
  // AllowsRemote takes USER@HOST. Case counts in the user's name, and not in the host's.
  [[nodiscard]] bool AllowsRemote(const std::string& who) const;

  std::vector<uid_t> users;
  std::vector<std::string> remote_users;  // Each is USER@HOST, where HOST may be a pattern.
  bool sign_only = false;
};

[[nodiscard]] bool IsRemoteUser(std::string_view who);
inline constexpr const char* kRemoteUserRule =
    "USER@HOST has letters, digits, dots, hyphens and underscores, and HOST may have * and ?";

// Certificates in DER, the key's own first.
using Chain = std::vector<std::string>;

// Nothing here looks inside a key, so one that this OpenSSL cannot open is still kept.
struct StoredKey {
  struct Version {
    [[nodiscard]] bool IsInGrace() const { return std::time(nullptr) < works_until; }

    std::shared_ptr<const WipedBytes> pkcs8;
    Chain chain;
    int64_t works_until = 0;  // For a replaced key, in seconds since 1970.
  };

  KeyTerms terms;
  Version current;
  std::vector<Version> replaced;
};

// ParseStoredKey throws std::invalid_argument with the cause.
[[nodiscard]] StoredKey ParseStoredKey(std::span<const uint8_t> file);
[[nodiscard]] WipedBytes FormatStoredKey(const StoredKey& key);

}  // namespace gpussl
