#include "batching/calls/daemon/disposer.h"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>

#include "batching/common/system/threads.h"

namespace gpussl {
namespace {

constexpr int kInterruption = SIGURG;  // It is ignored by default, and nothing else here uses it.
constexpr size_t kHurryFrom = 8;

}  // namespace

struct Disposer::State {
  std::mutex mutex;
  std::condition_variable ready;
  std::deque<std::shared_ptr<void>> things;  // The first may be on its way out, and null.
};

Disposer::Disposer() : state_(std::make_shared<State>()) {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) {};
  action.sa_flags = SA_RESTART;
  sigaction(kInterruption, &action, nullptr);
  std::thread thread = StartThread("gpussl-close", [state = state_] {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, kInterruption);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    for (std::unique_lock lock(state->mutex);; state->things.pop_front()) {
      state->ready.wait(lock, [&] { return !state->things.empty(); });
      std::shared_ptr<void> doomed = std::move(state->things.front());
      lock.unlock();
      doomed.reset();
      lock.lock();
    }
  });
  thread_ = thread.native_handle();
  thread.detach();
}

void Disposer::Add(std::shared_ptr<void> thing) {
  const std::lock_guard lock(state_->mutex);
  state_->things.push_back(std::move(thing));
  state_->ready.notify_one();
  if (state_->things.size() >= kHurryFrom) pthread_kill(thread_, kInterruption);
}

void Disposer::Hurry() const {
  if (waiting() != 0) pthread_kill(thread_, kInterruption);
}

size_t Disposer::waiting() const {
  const std::lock_guard lock(state_->mutex);
  return state_->things.size();
}

}  // namespace gpussl
