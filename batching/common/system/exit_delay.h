// Keeps a process from exiting while CUDA starts on one of gpussl's threads.
#pragma once

#include <atomic>
#include <thread>

namespace gpussl {

// CUDA adds exit handlers as it starts, and they crash if they run before it has finished. Handlers
// run in reverse, so one that was added earlier cannot wait for it. While an ExitDelay lives, exit
// waits in two places that come sooner: a destructor of the main thread's own, and, for an exit
// from another thread, a handler that is added again every millisecond.
class ExitDelay {
 public:
  ExitDelay();  // It throws std::system_error.
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  // CoverThisThread is for a thread that may be the main one. It makes no system call.
  static void CoverThisThread();

 private:
  std::atomic<bool> is_over_ = false;
  std::thread renewer_;
};

}  // namespace gpussl
