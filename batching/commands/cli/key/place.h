// What every action of `gpussl key` is told: the folder, and the names of keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batching/commands/cli/options.h"
#include "batching/keys/key_folder.h"

namespace gpussl::cli {

struct Place {
  // Parse takes --keys and --socket beside an action's own options, and returns the other words.
  std::vector<std::string> Parse(Arguments arguments, std::vector<Option> options);
  // Open throws unless the folder has a file for each of `names`.
  [[nodiscard]] KeyFolder Open(const std::vector<std::string>& names) const;
  // OpenOrMake gives the default folder to the user that the systemd unit runs as.
  [[nodiscard]] KeyFolder OpenOrMake() const;

  std::string folder = kDefaultKeyFolder;
  std::optional<std::string> socket;
};

// RequireNames throws UsageError unless there are names, each well formed and given once.
void RequireNames(const std::vector<std::string>& names);

// PathFor puts `name` in the place of each {} in `pattern`.
[[nodiscard]] std::string PathFor(std::string pattern, const std::string& name);
// RequirePathForEach throws UsageError if several keys would share the file of `option`.
void RequirePathForEach(const char* option, const std::string& pattern,
                        const std::vector<std::string>& names);

// Into is the effect of an option that only keeps its value.
inline auto Into(std::optional<std::string>& value) {
  return [&value](const std::string& text) {
    if (text.empty()) throw std::invalid_argument("it is empty");
    value = text;
  };
}

// InWords gives the name of one key, or the number of several.
[[nodiscard]] std::string InWords(const std::vector<std::string>& names);

}  // namespace gpussl::cli
