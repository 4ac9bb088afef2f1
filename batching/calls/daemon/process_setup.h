// What the daemon changes about its own process.
#pragma once

#include "batching/calls/channel/format.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

// TakeOverProcess comes before any thread is started. It raises the limits, or throws with the one
// that is too low, and returns a signalfd of SIGTERM, SIGINT and SIGHUP.
[[nodiscard]] Descriptor TakeOverProcess();

// KeepSecretsIn closes the process's memory to its user's other processes, and keeps it out of swap
// where it may. CUDA must have finished with /proc.
void KeepSecretsIn();

// UnlockMostOf leaves under 1 MiB of a channel out of swap, so that a client cannot lock the host's
// memory through the daemon. The rest is used only with hundreds of calls in flight, and has only
// what is in the client's own memory too.
void UnlockMostOf(Channel& channel);

// DescriptorsForOneUser is half of what the process may have.
[[nodiscard]] int DescriptorsForOneUser();

}  // namespace gpussl
