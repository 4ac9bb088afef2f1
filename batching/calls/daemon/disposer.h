// Destroys things on a thread of its own.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "batching/common/system/threads.h"

namespace gpussl {

// A client can send descriptors whose closing blocks, such as a lingering TCP socket, and closing
// its connection closes those still queued there. No thread that serves others may wait for that.
class Disposer {
 public:
  Disposer() {
    StartThread("gpussl-close", [state = state_] {
      for (;;) {
        std::unique_lock lock(state->mutex);
        state->ready.wait(lock, [&] { return !state->things.empty(); });
        const auto doomed = std::exchange(state->things, {});
        lock.unlock();
      }
    }).detach();
  }

  template <typename Thing>
  void Dispose(Thing thing) {
    const std::lock_guard lock(state_->mutex);
    state_->things.push_back(std::make_shared<Thing>(std::move(thing)));
    state_->ready.notify_one();
  }

  // waiting counts the things whose turn has not come.
  [[nodiscard]] size_t waiting() const {
    const std::lock_guard lock(state_->mutex);
    return state_->things.size();
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable ready;
    std::vector<std::shared_ptr<void>> things;
  };

  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace gpussl
