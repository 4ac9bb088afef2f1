#include "batching/payloads/workers.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>

#include "batching/common/system/threads.h"

namespace gpussl::api {

Workers::Workers(int most) : most_(most) {
  threads_.reserve(most_);
  threads_.push_back(StartThread("gpussl-cpu", [this] { Serve(); }));
}

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::Post(const Step& step, size_t copies) {
  const std::lock_guard lock(mutex_);
  for (; copies != 0; --copies) {
    queue_.push_back(step);
    work_.notify_one();
    try {
      if (!stopping_ && queue_.size() > idle_ && threads_.size() < most_) {
        threads_.push_back(StartThread("gpussl-cpu", [this] { Serve(); }));
      }
    } catch (const std::system_error&) {
      // The threads that there are will do it.
    }
  }
}

void Workers::Share(size_t count, const std::function<void(size_t)>& part) {
  struct State {
    std::atomic<size_t> next = 0, done = 0;
  };
  // A worker that comes late finds nothing to take, and does not touch `part`.
  const auto state = std::make_shared<State>();
  const Step step = [state, count, &part] {
    for (size_t i = state->next++; i < count; i = state->next++) {
      part(i);
      if (++state->done == count) state->done.notify_one();
    }
    return false;
  };
  try {
    constexpr size_t kMostHelpers = 7;
    Post(step, std::min({count - 1, most_, kMostHelpers}));
  } catch (const std::bad_alloc&) {
    // This thread does it all.
  }
  step();
  for (size_t done = state->done; done != count; done = state->done) state->done.wait(done);
}

size_t Workers::waiting() {
  const std::lock_guard lock(mutex_);
  return queue_.size();
}

void Workers::Serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    work_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    --idle_;
    if (queue_.empty()) return;
    try {
      Step step = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (step()) {
        lock.lock();
        queue_.push_back(std::move(step));
      }
    } catch (const std::exception&) {
      // Its messages keep the status that they started with.
    }
    if (!lock) lock.lock();
  }
}

}  // namespace gpussl::api
