// `gpussl serve --remote`: the daemon's executor for the held keys of other hosts.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "batching/calls/daemon/remote_executor.h"

namespace gpussl::fleet {

inline constexpr size_t kMostGateways = 16;

struct RelayOptions {
  std::vector<std::string> gateways;  // Each is HOST:PORT.
  std::string identity;
};

// OpenRelay waits for no gateway. It throws if it has no identity, or no gRPC.
[[nodiscard]] std::unique_ptr<RemoteExecutor> OpenRelay(const RelayOptions& options,
                                                        std::shared_ptr<Ledger> ledger);

}  // namespace gpussl::fleet
