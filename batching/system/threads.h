// Threads that stay out of an application's way, and the cores that it may use.
#pragma once

#include <sched.h>

#include <functional>
#include <thread>

namespace gpussl {

// ProcessCores returns the main thread's affinity, since a caller may be pinned to one core.
cpu_set_t ProcessCores();
int CountProcessCores();

// StartThread runs `body` on any of the process's cores, with every signal blocked and with exact
// timers. `name` has at most 15 characters. It throws std::system_error if threads are forbidden.
std::thread StartThread(const char* name, std::function<void()> body);

// ThreadShard spreads threads over kThreadShards values. A thread keeps its own.
inline constexpr int kThreadShards = 64;
int ThreadShard();

}  // namespace gpussl
