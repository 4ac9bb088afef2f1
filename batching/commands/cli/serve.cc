#include <arpa/inet.h>
#include <grp.h>

#include "batching/calls/client/target.h"
#include "batching/calls/daemon/daemon.h"
#include "batching/commands/cli/metrics_server.h"
#include "batching/commands/cli/options.h"
#include "batching/common/system/environment.h"
#include "batching/common/system/text.h"
#include "batching/fleet/authority.h"
#include "batching/fleet/relay/relay.h"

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

std::string SocketPath(const std::string& path) {
  if (path.empty()) throw std::invalid_argument("give a path");
  if (LooksLikeAnAddress(path)) {
    throw std::invalid_argument(
        "the daemon serves a Unix socket, and no network address; give a path, such as " +
        std::string(kDefaultSocket));
  }
  return path;
}

void AddGateway(const std::string& text, fleet::RelayOptions& relay) {
  const ListenAddress parts = ParseListenAddress(text, kGatewayPort);
  if (!fleet::IsGatewayName(parts.host) || parts.port == 0) {
    throw std::invalid_argument("give a gateway's HOST:PORT, such as gpu1.example.com:9837");
  }
  // gRPC finds an address in a certificate only if it has the usual spelling.
  in6_addr six = {};
  char usual[INET6_ADDRSTRLEN] = {};
  const bool is_six = inet_pton(AF_INET6, parts.host.c_str(), &six) == 1 &&
                      inet_ntop(AF_INET6, &six, usual, sizeof(usual)) != nullptr;
  const std::string address = (is_six ? std::string("[").append(usual) + ']' : parts.host) + ":" +
                              std::to_string(parts.port);
  if (std::ranges::count(relay.gateways, address) == 0) relay.gateways.push_back(address);
  if (relay.gateways.size() > fleet::kMostGateways) {
    throw std::invalid_argument("a relay has " + std::to_string(fleet::kMostGateways) +
                                " gateways at most");
  }
}

// --remote takes the words that follow it too.
void JoinFleet(fleet::RelayOptions relay, const std::vector<std::string>& operands,
               DaemonOptions& options) {
  for (const std::string& word : operands) {
    if (relay.gateways.empty()) throw UsageError("unexpected argument " + word);
    try {
      AddGateway(word, relay);
    } catch (const std::invalid_argument& error) {
      throw UsageError("--remote \"" + word + "\" is wrong: " + error.what());
    }
  }
  if (relay.gateways.empty() != relay.identity.empty())
    throw UsageError("--remote and --identity go together");
  if (options.gateway_group && !options.gateway_socket)
    throw UsageError("--gateway-group needs --gateway-socket");
  if (options.gateway_group == options.group.value_or(getegid())) {
    throw UsageError(
        "--gateway-group must not be the clients' group, or each of them could use every key that "
        "other hosts may");
  }
  if (relay.gateways.empty()) return;
  std::ignore = fleet::LoadTransport();
  options.open_remote = std::bind_front(fleet::OpenRelay, std::move(relay));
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
    if (std::ranges::count(options.sockets, SocketPath(path)) == 0) options.sockets.push_back(path);
  };
  std::optional<std::vector<int>> devices;
  std::optional<std::vector<std::string>> cores;
  fleet::RelayOptions relay;
  std::vector<std::string> operands;
  ParseOptions(
      arguments,
      {{"socket", add_socket},
       {"device", [&](const std::string& list) { devices = ParseDevices(list); }},
       {"cores", [&](const std::string& lists) { cores = ParseCoreLists(lists); }},
       {"tuning",
        [&](const std::string& path) { options.hardware.tuning_file = ParsePathOrNone(path); }},
       {"keys", [&](const std::string& path) { options.keys.folder = path; }},
       {"audit", [&](const std::string& path) { options.audit_file = path; }},
       {"group", [&](const std::string& name) { options.group = GroupNamed(name); }},
       {"gateway-socket",
        [&](const std::string& path) { options.gateway_socket = SocketPath(path); }},
       {"gateway-group",
        [&](const std::string& name) { options.gateway_group = GroupNamed(name); }},
       {"remote", [&](const std::string& address) { AddGateway(address, relay); }},
       {"identity", [&](const std::string& path) { relay.identity = path; }}},
      &operands);
  JoinFleet(std::move(relay), operands, options);
  options.hardware.devices = devices ? *devices : FromEnvironmentOrAuto("device", ParseDevices);
  options.hardware.cores = cores ? *cores : FromEnvironmentOrAuto("cores", ParseCoreLists);
  // A front end usually has no GPU, which is then no trouble to report.
  if (options.open_remote && options.hardware.devices == ParseDevices("auto") && !CanSeeDriver()) {
    options.hardware.devices.clear();
  }
  if (options.sockets.empty()) options.sockets.push_back(DefaultSocket());
  Daemon(options).Serve();
  return 0;
}

}  // namespace gpussl::cli
