// `gpussl gateway`: serves the daemon's held keys to other hosts. It has no key but its identity,
// and so the daemon that has the keys needs no network.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "batching/calls/client/target.h"

namespace gpussl::fleet {

struct GatewayOptions {
  std::string host;  // Empty for every address.
  uint16_t port = 0;
  std::string identity;
  Target daemon;  // Its socket is the daemon's --gateway-socket.
  std::optional<int> threads;
};

// RunGateway throws if it cannot start, and ends the process after SIGTERM or SIGINT.
[[noreturn]] void RunGateway(const GatewayOptions& options);

}  // namespace gpussl::fleet
