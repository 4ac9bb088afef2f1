// What a command can learn of the daemons that follow a folder.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "batching/keys/claims.h"

namespace gpussl::cli {

// DoubtAboutDaemon says so, in words, if the folder's daemon is or may be of a release that makes
// no claims and reads only the first format of keys.
[[nodiscard]] std::optional<std::string> DoubtAboutDaemon(const KeyFolder& folder,
                                                          const std::optional<std::string>& socket);

// The files that daemons should be acting on, by name. Nothing stands for one that is gone.
using Editions = std::map<std::string, std::optional<Edition>>;

// AwaitDaemons returns nothing once no daemon acts on any other file of those names. If that does
// not come about, it returns the reason.
[[nodiscard]] std::optional<std::string> AwaitDaemons(const KeyFolder& folder,
                                                      const Editions& editions);

// FetchUses gives the uses of each key that has been used, or nothing if no daemon answers.
[[nodiscard]] std::optional<std::map<std::string, uint64_t>> FetchUses(
    const KeyFolder& folder, const std::optional<std::string>& socket);

}  // namespace gpussl::cli
