// What a user is told of the held keys that it may use. Nothing here is secret.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpussl {

// The current key of one name.
struct ListedKey {
  bool operator==(const ListedKey&) const = default;

  std::string name;
  std::string public_info;         // A SubjectPublicKeyInfo in DER, as a reference has it.
  std::vector<std::string> chain;  // Certificates in DER, the key's own first.
  bool sign_only = false;
  std::vector<ListedKey> replaced;  // Those in their grace, which have none of their own.
};

// A listing comes a page at a time, so that no answer is large or takes long.
struct KeyPage {
  bool operator==(const KeyPage&) const = default;

  std::vector<ListedKey> keys;  // In the order of their names.
  bool has_more = false;        // After the last of these keys, of which there is then one or more.
  // For root alone: where the files lie, since it may also use those that it can read.
  std::vector<std::string> folders;
};

// The bytes are part of the channel's format.
[[nodiscard]] std::string FormatKeyPage(const KeyPage& page);
// ParseKeyPage throws std::invalid_argument. It checks the names, and not the DER.
[[nodiscard]] KeyPage ParseKeyPage(std::string_view bytes);

}  // namespace gpussl
