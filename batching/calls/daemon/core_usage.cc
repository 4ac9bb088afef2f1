#include "batching/calls/daemon/core_usage.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <utility>

#include "batching/common/system/text.h"

namespace gpussl {

double CoreUsage::BusyShare(const cpu_set_t& cores, Time now) {
  const double ticks = std::chrono::duration<double>(now - std::exchange(last_, now)).count() *
                       static_cast<double>(sysconf(_SC_CLK_TCK));
  double idle = 0;
  double total = 0;
  std::ifstream file("/proc/stat");
  std::string name;
  // Idle time is measured exactly, where the busy columns are sampled and miss short bursts.
  uint64_t columns[5] = {};  // user, nice, system, idle, iowait
  while (file >> name && name.starts_with("cpu")) {
    for (uint64_t& column : columns) file >> column;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    const std::optional<uint32_t> number = ParseNumber(name.substr(3));
    if (!number || *number >= CPU_SETSIZE) continue;
    const uint64_t idle_now = columns[3] + columns[4];
    const auto [entry, first] = idle_ticks_.try_emplace(static_cast<int>(*number), idle_now);
    const uint64_t idle_before = std::exchange(entry->second, idle_now);
    if (first || !CPU_ISSET(*number, &cores)) continue;
    idle += static_cast<double>(idle_now) - static_cast<double>(idle_before);
    total += ticks;
  }
  return total > 0 ? std::clamp(1 - idle / total, 0.0, 1.0) : 0;
}

}  // namespace gpussl
