// The provider's settings, from its section of openssl.cnf and the environment.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batching/calls/client/target.h"
#include "batching/common/system/environment.h"

namespace gpussl {

struct Settings {
  Offload offload = Offload::kAuto;
  Target target;
  std::string stats_file;
  // In lower case. These install a seccomp filter without libseccomp, or have one that is known to
  // forbid what gpussl needs.
  std::vector<std::string> skip_programs = {"sshd", "sshd-session", "sshd-auth", "vsftpd",
                                            "tor",  "dhcpcd",       "kore"};
  std::vector<std::string> ecdsa_programs = {"openssl"};  // See ecdsa_preference.h.
  bool legacy_api = false;
  // One sentence for each bad value. If there is any, the CPU does all the work.
  std::vector<std::string> problems;
};

// A source returns the value of a setting, whose name is in lower case.
using SettingSource = std::function<std::optional<std::string>(const std::string& name)>;

Settings ReadSettings(const SettingSource& file, const SettingSource& environment);

// FormatSettings gives each setting in force on a line of its own.
std::string FormatSettings(const Settings& settings);

}  // namespace gpussl
