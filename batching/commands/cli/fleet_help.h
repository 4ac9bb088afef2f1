// The help of `gpussl fleet` and of `gpussl gateway`.
#pragma once

#include <string_view>

namespace gpussl::cli {

inline constexpr std::string_view kFleetHelp =
    R"(init DIR --name HOST... [--days N]
       gpussl fleet invite DIR NAME --out FILE [--days N]
       gpussl fleet revoke DIR NAME...
       gpussl fleet renew DIR [--name HOST...] [--days N]
       gpussl fleet list DIR

Keeps a private authority in DIR, for the identities of gateways and relays. init makes it, with
DIR/gateway.pem for the gateways. invite writes the identity of the host NAME, or renews it. revoke
shuts out every identity that those hosts have had, by a change to DIR/gateway.pem. renew gives the
gateways a new key and certificate there. A relay or a gateway follows its file without a restart.

revoke returns once no gateway that reads DIR/gateway.pem serves those hosts. It exits with 3 if one
has not followed within 10 s. Copy the file to each gateway that has a copy of its own.

  --name HOST  a name or an IP address by which relays reach a gateway; give each
  --out FILE   where to write the identity, which is a secret
  --days N     for how long the certificate is valid (default 365)

Example: sudo gpussl fleet invite /etc/gpussl/fleet web1 --out web1.pem
)";

inline constexpr std::string_view kGatewayHelp =
    R"(--listen HOST:PORT --identity FILE --socket PATH [--threads N]

Serves the daemon's held keys to relays, over gRPC with mutual TLS, until SIGTERM or SIGINT. A key
works for the users whom gpussl key allow has named as USER@HOST. gpussl status shows the hosts.

  --listen HOST:PORT  such as 10.0.0.5:9837, or :9837 for every address
  --identity FILE     its key and certificate, and the authority's, such as DIR/gateway.pem
  --socket PATH       what gpussl serve was given as --gateway-socket
  --threads N         that serve the network (default: one for five cores, and 4 at most)

Example: gpussl gateway --listen :9837 --identity gateway.pem --socket /run/gpussl/gateway.sock
)";

}  // namespace gpussl::cli
