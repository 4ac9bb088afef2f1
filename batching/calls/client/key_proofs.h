// How root shows the daemon that it could read a held key's file anyway.
#pragma once

#include <string_view>
#include <vector>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// OpenProofs takes paths from a daemon that runs as `daemon`, each ended by a zero byte, and opens
// those that it can. It reads nothing of a key.
//
// The daemon gets these files, and may have less privilege than this process. So only a held key's
// file that the daemon could read by itself is among them, whatever the daemon names.
[[nodiscard]] std::vector<Descriptor> OpenProofs(std::string_view paths, uid_t daemon);

}  // namespace gpussl
