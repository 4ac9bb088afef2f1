// What can be seen of a running process from outside, with no help from it. All of it is under that
// process's control: sizes are bounded, and its text is made safe to print.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "batching/common/stats/counters.h"

namespace gpussl::cli {

struct Inspection {
  pid_t pid = 0;
  std::string name;  // Empty if there is no such process.
  bool maps_readable = false;
  bool has_libcrypto = false;
  std::string module;  // Empty if gpussl is not mapped.
  std::optional<Counters> counters;
  std::string why_no_counters;
};

Inspection Inspect(pid_t pid);

// FamilyOf returns a process and then its living descendants, but for the caller.
std::vector<pid_t> FamilyOf(pid_t ancestor);

}  // namespace gpussl::cli
