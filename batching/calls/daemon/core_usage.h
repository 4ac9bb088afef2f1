// How busy the host's cores are.
#pragma once

#include <sched.h>

#include <cstdint>
#include <map>

#include "batching/common/system/clock.h"

namespace gpussl {

class CoreUsage {
 public:
  // BusyShare returns the share of time that `cores` were not idle since the last call. It is 0 the
  // first time, and without /proc.
  double BusyShare(const cpu_set_t& cores, Time now);

 private:
  std::map<int, uint64_t> idle_ticks_;
  Time last_;
};

}  // namespace gpussl
