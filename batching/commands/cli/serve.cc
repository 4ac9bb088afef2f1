#include <grp.h>

#include "batching/calls/client/target.h"
#include "batching/calls/daemon/daemon.h"
#include "batching/commands/cli/options.h"
#include "batching/common/system/environment.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {
namespace {

gid_t GroupNamed(const std::string& name) {
  if (const std::optional<uint32_t> number = ParseNumber(name)) return *number;
  const group* const entry = getgrnam(name.c_str());
  if (entry == nullptr) throw std::invalid_argument("there is no such group");
  return entry->gr_gid;
}

// A file that is really so named can be given with ./ before it.
bool LooksLikeAnAddress(std::string_view path) {
  if (path.starts_with('/') || path.starts_with('.')) return false;
  const size_t colon = path.rfind(':');
  return path.starts_with("unix:") || path.find("://") != std::string_view::npos ||
         ParseNumber(path.substr(colon + 1)).has_value();
}

template <typename Value>
Value FromEnvironmentOrAuto(const std::string& name, Value (*parse)(std::string_view)) {
  const std::string text(Unquote(Trim(FromEnvironment(name).value_or(""))));
  try {
    return parse(text.empty() ? "auto" : text);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(name + " = \"" + text +
                             "\" in the environment is wrong: " + error.what());
  }
}

}  // namespace

int Serve(Arguments arguments) {
  // The host's configuration may load gpussl, which would send the daemon's work to the daemon.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  DaemonOptions options;
  if (const char* const folder = secure_getenv("CREDENTIALS_DIRECTORY"))
    options.keys.credentials = folder;
  options.hardware.tuning_file = DefaultTuningFile();
  const auto add_socket = [&](const std::string& path) {
    if (path.empty()) throw std::invalid_argument("give a path");
    if (LooksLikeAnAddress(path)) {
      throw std::invalid_argument(
          "the daemon serves a Unix socket, and no network address; give a path, such as " +
          std::string(kDefaultSocket));
    }
    if (std::ranges::count(options.sockets, path) == 0) options.sockets.push_back(path);
  };
  std::optional<std::vector<int>> devices;
  std::optional<std::vector<std::string>> cores;
  ParseOptions(
      arguments,
      {{"socket", add_socket},
       {"device", [&](const std::string& list) { devices = ParseDevices(list); }},
       {"cores", [&](const std::string& lists) { cores = ParseCoreLists(lists); }},
       {"tuning",
        [&](const std::string& path) { options.hardware.tuning_file = ParsePathOrNone(path); }},
       {"keys", [&](const std::string& path) { options.keys.folder = path; }},
       {"audit", [&](const std::string& path) { options.audit_file = path; }},
       {"group", [&](const std::string& name) { options.group = GroupNamed(name); }}});
  options.hardware.devices = devices ? *devices : FromEnvironmentOrAuto("device", ParseDevices);
  options.hardware.cores = cores ? *cores : FromEnvironmentOrAuto("cores", ParseCoreLists);
  if (options.sockets.empty()) options.sockets.push_back(DefaultSocket());
  Daemon(options).Serve();
  return 0;
}

}  // namespace gpussl::cli
