// Settings in the environment.
#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <optional>
#include <string>

#include "batching/common/system/text.h"

namespace gpussl {

// FromEnvironment reads GPUSSL_<NAME>, except in a setuid program. `name` is in lower case.
inline std::optional<std::string> FromEnvironment(const std::string& name) {
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return std::nullopt;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (FoldLetter(**entry) != 'g') continue;
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos && Fold(text.substr(0, equals)) == "gpussl_" + name) {
      return std::string(text.substr(equals + 1));
    }
  }
  return std::nullopt;
}

}  // namespace gpussl
