// `gpussl status --listen`: serves the daemon's metrics over HTTP. It is a process of its own, so
// that the one with the keys opens no port.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpussl::cli {

inline constexpr uint16_t kMetricsPort = 9836, kGatewayPort = 9837;

struct ListenAddress {
  std::string host;  // Empty for every address.
  uint16_t port = 0;
};

// ParseListenAddress reads HOST:PORT, [IPV6]:PORT or :PORT. It throws std::invalid_argument, with
// the usual port in its examples.
ListenAddress ParseListenAddress(std::string_view text, uint16_t usual_port);

// ServeMetrics returns after SIGTERM or SIGINT, and throws if it cannot listen.
void ServeMetrics(const ListenAddress& address, const std::string& daemon_socket);

}  // namespace gpussl::cli
