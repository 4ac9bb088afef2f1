#include "batching/common/system/exit_delay.h"

#include <unistd.h>

#include <cstdlib>

#include "batching/common/system/guest.h"
#include "batching/common/system/threads.h"

namespace gpussl {
namespace {

constexpr Duration kStep = 1ms;
constexpr Duration kLongestDelay = 20s;

std::atomic<int> delays = 0;
std::atomic<pid_t> delayed_process = 0;  // A forked child has none of its threads.
std::atomic<Time> give_up;

void AwaitDelays() {
  const Guest guest;
  while (delays != 0 && delayed_process == getpid() && Clock::now() < give_up.load()) {
    std::this_thread::sleep_for(kStep);
  }
}

struct ThreadEnd {
  ~ThreadEnd() {
    if (delays != 0 && gettid() == getpid()) AwaitDelays();
  }
};

}  // namespace

ExitDelay::ExitDelay()
    : renewer_(StartThread("gpussl-exit", [this] {
        const Time until = Clock::now() + kLongestDelay;
        while (!is_over_ && Clock::now() < until && std::atexit(AwaitDelays) == 0) {
          std::this_thread::sleep_for(kStep);
        }
      })) {
  if (delayed_process.exchange(getpid()) != getpid()) delays = 0;
  give_up = Clock::now() + kLongestDelay;
  ++delays;
}

ExitDelay::~ExitDelay() {
  is_over_ = true;
  renewer_.join();
  --delays;
}

void ExitDelay::CoverThisThread() { thread_local const ThreadEnd kEnd; }

}  // namespace gpussl
