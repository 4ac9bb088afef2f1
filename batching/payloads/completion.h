// The news that a payload is done.
#pragma once

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>

#include "batching/common/system/descriptor.h"
#include "batching/payloads/refusal.h"

namespace gpussl::payloads {

class Completion {
 public:
  void Signal() {
    const std::lock_guard lock(mutex_);
    done_ = true;
    if (event_) eventfd_write(event_.get(), 1);
    if (callback_ != nullptr) callback_(context_);
    changed_.notify_all();
  }

  void Notify(void (*callback)(void*), void* context) {
    const std::lock_guard lock(mutex_);
    if (callback_ != nullptr) throw Refusal("the job already has a function to call");
    callback_ = callback;
    context_ = context;
    if (done_) callback(context);
  }

  // NoteCause says in words why a message failed. Only that of the first such message is kept.
  void NoteCause(size_t message, std::string_view cause) {
    const std::lock_guard lock(mutex_);
    if (message >= cause_of_) return;
    cause_ = cause;
    cause_of_ = message;
  }

  // CauseOf comes after Wait, and returns null if none was noted.
  [[nodiscard]] const char* CauseOf(size_t message) const {
    return message == cause_of_ ? cause_.c_str() : nullptr;
  }

  // Wait also closes the descriptor.
  void Wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return done_; });
    event_ = {};
  }

  // The descriptor is made only for those who ask. It throws std::system_error.
  int fd() {
    const std::lock_guard lock(mutex_);
    if (!event_) event_ = Descriptor(eventfd(done_ ? 1 : 0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
    return event_.get();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool done_ = false;
  Descriptor event_;
  void (*callback_)(void*) = nullptr;
  void* context_ = nullptr;
  std::string cause_;
  size_t cause_of_ = SIZE_MAX;
};

}  // namespace gpussl::payloads
