#include "batching/commands/cli/key/place.h"

#include <pwd.h>

#include <set>

#include "batching/calls/client/target.h"
#include "batching/common/system/say.h"
#include "batching/keys/key_tag.h"

namespace gpussl::cli {
namespace {

constexpr std::string_view kEachName = "{}";

}  // namespace

std::vector<std::string> Place::Parse(Arguments arguments, std::vector<Option> options) {
  std::optional<std::string> given;
  options.push_back({"keys", Into(given)});
  options.push_back({"socket", Into(socket)});
  std::vector<std::string> words;
  ParseOptions(arguments, options, &words);
  folder = given.value_or(folder);
  return words;
}

KeyFolder Place::Open(const std::vector<std::string>& names) const {
  std::optional<KeyFolder> opened = KeyFolder::Open(folder);
  for (const std::string& name : names) {
    if (!opened || !opened->StatusOf(name)) {
      throw std::runtime_error("there is no key " + name + " in " + folder);
    }
  }
  return std::move(opened).value();
}

KeyFolder Place::OpenOrMake() const {
  const passwd* const daemon = folder == kDefaultKeyFolder && geteuid() == 0
                                   ? getpwnam(Target().daemon_user.c_str())
                                   : nullptr;
  KeyFolder opened = KeyFolder::OpenOrMake(
      folder, daemon != nullptr ? std::optional(daemon->pw_uid) : std::nullopt);
  opened.MakePrivate();
  return opened;
}

void RequireNames(const std::vector<std::string>& names) {
  if (names.empty()) throw UsageError("give the key's name");
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!IsKeyName(name)) {
      throw UsageError("the name \"" + Printable(name) + "\" is wrong: " + kKeyNameRule);
    }
    if (!seen.insert(name).second) throw UsageError("the name " + name + " is given twice");
  }
}

std::string PathFor(std::string pattern, const std::string& name) {
  for (size_t at = 0; (at = pattern.find(kEachName, at)) != std::string::npos;) {
    pattern.replace(at, kEachName.size(), name);
  }
  return pattern;
}

void RequirePathForEach(const char* option, const std::string& pattern,
                        const std::vector<std::string>& names) {
  if (names.size() > 1 && pattern.find(kEachName) == std::string::npos) {
    throw UsageError(std::string("with several names, ") + option +
                     " needs {} where each name goes");
  }
}

std::string InWords(const std::vector<std::string>& names) {
  return names.size() == 1 ? names[0] : std::to_string(names.size()) + " keys";
}

}  // namespace gpussl::cli
