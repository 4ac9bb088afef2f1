// The file that a server is given in place of a key's.
#pragma once

#include <string>

#include "batching/keys/stored_key.h"

namespace gpussl::cli {

// RequirePlaceForReference throws unless `path` can be written, is outside the keys' folder, and
// has nothing but a reference.
void RequirePlaceForReference(const std::string& path, const std::string& keys_folder);

// ReferenceFile gives the text for `path`: the reference and then the chain, which is the order
// that Postfix needs. It throws if `path` now has something that would be lost.
[[nodiscard]] std::string ReferenceFile(const std::string& name, const StoredKey& key,
                                        const std::string& path,
                                        const std::string& dh_parameters = "");

}  // namespace gpussl::cli
