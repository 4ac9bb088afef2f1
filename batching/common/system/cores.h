// The host's cores: those that a process may use, and those that are near a device.
#pragma once

#include <sched.h>

#include <string>
#include <string_view>

namespace gpussl {

std::string ProcessorName();

// ProcessCores returns the main thread's affinity, since a caller may be pinned to one core.
cpu_set_t ProcessCores();
int CountProcessCores();
// A process in another pid namespace has pid 0 here, and is taken to share this one's cores.
cpu_set_t CoresOfProcess(pid_t pid);

// ParseCores reads a list such as 0-7,16. It throws std::invalid_argument.
cpu_set_t ParseCores(std::string_view list);

// MoveTo leaves the thread as it is if the process may use none of `cores`, or may not tune.
void MoveTo(const cpu_set_t& cores);
[[nodiscard]] bool IsOnOneOf(const cpu_set_t& cores);

}  // namespace gpussl
