// `gpussl gateway`.
#include "batching/fleet/gateway/gateway.h"

#include <openssl/crypto.h>

#include "batching/calls/client/approach.h"
#include "batching/commands/cli/metrics_server.h"
#include "batching/commands/cli/options.h"
#include "batching/common/system/environment.h"

namespace gpussl::cli {
namespace {

constexpr uint32_t kMostThreads = 16;

void ReadMilliseconds(const std::string& name, Duration& setting) try {
  if (const auto text = FromEnvironment(name)) setting = ParseMilliseconds(Unquote(Trim(*text)));
} catch (const std::invalid_argument& error) {
  throw std::runtime_error(name + " in the environment is wrong: " + error.what());
}

// The gateway is a client of the daemon, and takes these three of a client's settings.
void ReadEnvironment(Target& target) {
  if (const auto user = FromEnvironment("daemon_user")) target.daemon_user = Unquote(Trim(*user));
  target.daemon_uid = LocalUid(target.daemon_user);
  ReadMilliseconds("deadline_ms", target.deadline);
  ReadMilliseconds("key_wait_ms", target.key_wait);
}

}  // namespace

int ServeGateway(Arguments arguments) {
  // The host's configuration may load gpussl, and gRPC's handshakes must not wait for the daemon.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  fleet::GatewayOptions options = {.daemon = {.socket = "", .is_gateway = true}};
  std::optional<ListenAddress> listen;
  const auto set_threads = [&](const std::string& count) {
    options.threads = static_cast<int>(ParseInRange(count, 1, kMostThreads, "threads"));
  };
  ParseOptions(
      arguments,
      {{"listen",
        [&](const std::string& address) { listen = ParseListenAddress(address, kGatewayPort); }},
       {"identity", [&](const std::string& path) { options.identity = path; }},
       {"socket",
        [&](const std::string& path) { options.daemon.socket = ParseSocketOrNone(path); }},
       {"threads", set_threads}});
  if (!listen || options.identity.empty() || options.daemon.socket.empty()) {
    throw UsageError("give --listen, --identity and --socket");
  }
  options.host = listen->host;
  options.port = listen->port;
  ReadEnvironment(options.daemon);
  fleet::RunGateway(options);
}

}  // namespace gpussl::cli
