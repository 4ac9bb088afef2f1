// Why a relay cannot open a stream to a gateway. gRPC says only that the handshake failed.
#pragma once

#include <string>

#include "batching/fleet/identity.h"

namespace gpussl::fleet {

// Diagnose makes a handshake of its own with HOST:PORT, and blocks for a few seconds at most. It
// returns the cause in words, or nothing if it finds none.
[[nodiscard]] std::string Diagnose(const std::string& address, const Identity& identity);

}  // namespace gpussl::fleet
