// What is wrong with a configuration, and what to do about it.
#pragma once

#include <string>
#include <vector>

#include "batching/commands/cli/configuration.h"

namespace gpussl::cli {

// WhyNotLoaded is for a file that does not load gpussl.
std::string WhyNotLoaded(const std::string& path);

// MisspeltSettings looks in gpussl's section and in the environment. A provider cannot list its
// section, so only this sees them. `known` has a line for each setting, which starts with its name.
std::vector<std::string> MisspeltSettings(const std::string& path,
                                          const std::vector<std::string>& known);

}  // namespace gpussl::cli
