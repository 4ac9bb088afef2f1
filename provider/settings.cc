#include "provider/settings.h"

#include <stdexcept>

#include "batching/calls/client/approach.h"
#include "batching/common/system/text.h"

namespace gpussl {
namespace {

void ParseMode(std::string_view value, Settings& settings) {
  settings.offload = ParseOffload(value);
}

void ParseDevice(std::string_view value, Settings& settings) {
  settings.target.hardware.devices = ParseDevices(value);
}

void ParseNearCores(std::string_view value, Settings& settings) {
  settings.target.hardware.cores = ParseCoreLists(value);
}

void ParseTuningFile(std::string_view value, Settings& settings) {
  settings.target.hardware.tuning_file = ParsePathOrNone(value);
}

void ParseSocket(std::string_view value, Settings& settings) {
  settings.target.socket = ParseSocketOrNone(value);
}

void ParseDaemonUser(std::string_view value, Settings& settings) {
  if (value.find_first_of(": \t/,") != std::string_view::npos) {
    throw std::invalid_argument("give one user's name or number");
  }
  // Names of users do have a case, but nearly all are in lower case.
  const bool exact = LocalUid(std::string(value)).has_value();
  settings.target.daemon_user = exact ? std::string(value) : Fold(value);
}

void ParseDeadline(std::string_view value, Settings& settings) {
  settings.target.deadline = ParseMilliseconds(value);
}

void ParseKeyWait(std::string_view value, Settings& settings) {
  settings.target.key_wait = ParseMilliseconds(value);
}

void ParseStatsFile(std::string_view value, Settings& settings) { settings.stats_file = value; }

template <std::vector<std::string> Settings::*kPrograms>
void ParsePrograms(std::string_view value, Settings& settings) {
  std::vector<std::string>& programs = settings.*kPrograms;
  std::vector<std::string> usual = std::exchange(programs, {});
  std::string list = Fold(value);
  std::ranges::replace_if(list, [](char c) { return c == ' ' || c == '\t'; }, ',');
  ForEachPart(list, ',', [&](std::string_view name) {
    name = Unquote(name);
    if (name.find_first_of("/;") != std::string_view::npos) {
      throw std::invalid_argument(
          "give programs' names, without their folders, and with commas between them");
    }
    if (name == "default") {
      std::ranges::move(std::exchange(usual, {}), std::back_inserter(programs));
    } else if (!name.empty() && name != "none") {
      programs.emplace_back(name);
    }
  });
}

void ParseLegacyApi(std::string_view value, Settings& settings) {
  const std::string word = Fold(value);
  settings.legacy_api = word == "on" || word == "yes" || word == "true" || word == "1";
  if (!settings.legacy_api && !IsOff(word)) throw std::invalid_argument("use on or off");
}

std::string Joined(const std::vector<std::string>& parts, char separator) {
  std::string text;
  for (const std::string& part : parts) text += text.empty() ? part : separator + part;
  return text;
}

constexpr std::pair<const char*, void (*)(std::string_view, Settings&)> kParsers[] = {
    {"offload", ParseMode},
    {"device", ParseDevice},
    {"socket", ParseSocket},
    {"daemon_user", ParseDaemonUser},
    {"deadline_ms", ParseDeadline},
    {"key_wait_ms", ParseKeyWait},
    {"stats_file", ParseStatsFile},
    {"tuning", ParseTuningFile},
    {"cores", ParseNearCores},
    {"skip_programs", ParsePrograms<&Settings::skip_programs>},
    {"ecdsa_programs", ParsePrograms<&Settings::ecdsa_programs>},
    {"legacy_api", ParseLegacyApi},
};

}  // namespace

Settings ReadSettings(const SettingSource& file, const SettingSource& environment) {
  Settings settings;
  for (const auto& [name, parse] : kParsers) {
    // An empty value is an absent one, as in a shell.
    std::string value(Unquote(Trim(environment(name).value_or(""))));
    const bool overridden = !value.empty();
    if (!overridden) value = Trim(file(name).value_or(""));
    if (value.empty()) continue;
    try {
      parse(value, settings);
    } catch (const std::invalid_argument& error) {
      settings.problems.push_back(std::string(name) + " = \"" + value + "\" in the " +
                                  (overridden ? "environment" : "configuration") +
                                  " is wrong: " + error.what());
    }
  }
  // A server may be in a chroot by the time that it meets the daemon.
  if (!settings.target.socket.empty()) {
    settings.target.daemon_uid = LocalUid(settings.target.daemon_user);
  }
  return settings;
}

std::string FormatSettings(const Settings& settings) {
  constexpr const char* kOffloadNames[] = {"auto", "always", "never"};
  const Target& target = settings.target;
  const std::string& tuning = target.hardware.tuning_file;
  const auto listed = [](const std::vector<std::string>& programs) {
    return programs.empty() ? "none" : Joined(programs, ',');
  };
  return std::string("offload = ") + kOffloadNames[static_cast<int>(settings.offload)] +
         "\ndevice = " + FormatDevices(target.hardware.devices) +
         "\nsocket = " + (target.socket.empty() ? "none" : target.socket) +
         "\ndaemon_user = " + target.daemon_user +
         "\ndeadline_ms = " + std::to_string(target.deadline / 1ms) +
         "\nkey_wait_ms = " + std::to_string(target.key_wait / 1ms) +
         "\nstats_file = " + settings.stats_file +
         "\ntuning = " + (tuning.empty() ? "none" : tuning) +
         "\ncores = " + Joined(target.hardware.cores, '/') +
         "\nskip_programs = " + listed(settings.skip_programs) +
         "\necdsa_programs = " + listed(settings.ecdsa_programs) +
         "\nlegacy_api = " + (settings.legacy_api ? "on" : "off") + "\n";
}

}  // namespace gpussl
