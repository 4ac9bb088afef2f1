#include "provider/settings.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <stdexcept>

#include "batching/client/daemon_connector.h"
#include "batching/system/text.h"
#include "batching/system/unix_socket.h"

namespace gpussl {
namespace {

void ParseOffload(std::string_view value, Settings& settings) {
  const std::string word = Fold(value);
  if (word == "always") {
    settings.offload = Offload::kAlways;
  } else if (word == "never") {
    settings.offload = Offload::kNever;
  } else if (word != "auto") {
    throw std::invalid_argument("use auto, always or never");
  }
}

void ParseDevice(std::string_view value, Settings& settings) {
  settings.target.devices = ParseDevices(value);
}

void ParseSocket(std::string_view value, Settings& settings) {
  if (value.size() > kMaxSocketPath) {
    throw std::invalid_argument("a socket's path has at most " + std::to_string(kMaxSocketPath) +
                                " bytes");
  }
  settings.target.socket = Fold(value) == "none" ? "" : value;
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
  const std::optional<uint32_t> millis = ParseNumber(value);
  if (!millis || *millis < 1 || *millis > 60'000) {
    throw std::invalid_argument("use a whole number of milliseconds from 1 to 60000");
  }
  settings.target.deadline = std::chrono::milliseconds(*millis);
}

void ParseStatsFile(std::string_view value, Settings& settings) { settings.stats_file = value; }

constexpr std::pair<const char*, void (*)(std::string_view, Settings&)> kParsers[] = {
    {"offload", ParseOffload},      {"device", ParseDevice},
    {"socket", ParseSocket},        {"daemon_user", ParseDaemonUser},
    {"deadline_ms", ParseDeadline}, {"stats_file", ParseStatsFile},
};

}  // namespace

std::optional<std::string> FromEnvironment(const std::string& name) {
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return std::nullopt;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos && Fold(text.substr(0, equals)) == "gpussl_" + name) {
      return std::string(text.substr(equals + 1));
    }
  }
  return std::nullopt;
}

Settings ReadSettings(const SettingSource& file, const SettingSource& environment) {
  Settings settings;
  for (const auto& [name, parse] : kParsers) {
    // An empty value is an absent one, as in a shell.
    std::string value(Trim(environment(name).value_or("")));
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
  return std::string("offload = ") + kOffloadNames[static_cast<int>(settings.offload)] +
         "\ndevice = " + FormatDevices(target.devices) +
         "\nsocket = " + (target.socket.empty() ? "none" : target.socket) +
         "\ndaemon_user = " + target.daemon_user +
         "\ndeadline_ms = " + std::to_string(target.deadline / 1ms) +
         "\nstats_file = " + settings.stats_file + "\n";
}

}  // namespace gpussl
