// An engine's settings.
#pragma once

#include <cstddef>

#include "batching/calls/client/target.h"
#include "batching/common/devices/choices.h"
#include "batching/common/system/threads.h"

namespace gpussl::payloads {

struct Options {
  Offload offload = Offload::kAuto;
  Hardware hardware;
  Duration deadline = kDefaultDeadline;
  int cpu_threads = CountProcessCores();
  size_t pool_mib = 1024;  // Of device memory, for data on its way through.
  Target daemon;           // For the keys that it holds.
};

// ReadOptions takes gpussl_open's list. What that leaves out comes from the environment. It throws
// Refusal.
Options ReadOptions(const char* const* settings);

}  // namespace gpussl::payloads
