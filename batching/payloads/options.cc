#include "batching/payloads/options.h"

#include <map>

#include "batching/common/system/environment.h"
#include "batching/common/system/spelling.h"
#include "batching/payloads/refusal.h"

namespace gpussl::payloads {
namespace {

using Text = std::string_view;

constexpr std::pair<Text, void (*)(Text, Options&)> kParsers[] = {
    {"offload", [](Text text, Options& to) { to.offload = ParseOffload(text); }},
    {"device", [](Text text, Options& to) { to.hardware.devices = ParseDevices(text); }},
    {"cores", [](Text text, Options& to) { to.hardware.cores = ParseCoreLists(text); }},
    {"tuning", [](Text text, Options& to) { to.hardware.tuning_file = ParsePathOrNone(text); }},
    {"deadline_ms", [](Text text, Options& to) { to.deadline = ParseMilliseconds(text); }},
    {"cpu_threads",
     [](Text text, Options& to) {
       to.cpu_threads = static_cast<int>(ParseInRange(text, 1, 256, "threads"));
     }},
    {"pool_mib", [](Text text, Options& to) { to.pool_mib = ParseInRange(text, 1, 16384, "MiB"); }},
    {"socket", [](Text text, Options& to) { to.daemon.socket = ParseSocketOrNone(text); }},
    {"daemon_user", [](Text text, Options& to) { to.daemon.daemon_user = text; }},
    {"key_wait_ms", [](Text text, Options& to) { to.daemon.key_wait = ParseMilliseconds(text); }},
};

}  // namespace

Options ReadOptions(const char* const* settings) {
  std::vector<std::string> names;
  for (const auto& [name, parse] : kParsers) names.emplace_back(name);
  std::map<std::string, std::string> given;
  for (; settings != nullptr && *settings != nullptr; ++settings) {
    const Text text = *settings;
    const size_t equals = text.find('=');
    const std::string name = Fold(text.substr(0, equals));
    const Spelling nearest = NearestSpelling(name, names);
    if (equals == Text::npos || nearest.edits != 0) {
      throw Refusal("\"" + std::string(text) + "\" is no setting; did you mean " + nearest.word +
                    "=VALUE?");
    }
    given[name] = text.substr(equals + 1);
  }

  Options options;
  for (const auto& [key, parse] : kParsers) {
    const std::string name(key);
    const bool named = given.contains(name);
    const std::string value(
        Unquote(Trim(named ? given[name] : FromEnvironment(name).value_or(""))));
    try {
      if (!value.empty()) parse(value, options);
    } catch (const std::invalid_argument& error) {
      throw Refusal(name + " = \"" + value + (named ? "\"" : "\" in the environment") +
                    " is wrong: " + error.what());
    }
  }
  options.daemon.deadline = options.deadline;
  return options;
}

}  // namespace gpussl::payloads
