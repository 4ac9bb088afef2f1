// gpussl takes the default provider's place and no other's. Preferring it to a provider of hardware
// keys would make new keys in software. Even loading it unpreferred can change which of the others
// OpenSSL picks.
#pragma once

#include <optional>
#include <string>

#include "batching/commands/cli/configuration.h"
#include "batching/commands/cli/loaded.h"

namespace gpussl::cli {

// DescribeRival names a provider that the file activates and that gpussl may displace, and says
// why. `loaded` is that file, loaded from `root`, with gpussl.
std::optional<std::string> DescribeRival(const Configuration& file, const char* root,
                                         const Loaded& loaded);

}  // namespace gpussl::cli
