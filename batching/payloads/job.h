// A payload that has been accepted, and the news that it is done.
#pragma once

#include <gpussl/gpussl.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>

#include "batching/common/system/descriptor.h"
#include "batching/payloads/rsa_keys.h"
#include "cuda/device/launch_builder.h"

namespace gpussl::api {

class Completion {
 public:
  void Signal() {
    const std::lock_guard lock(mutex_);
    done_ = true;
    if (event_) eventfd_write(event_.get(), 1);
    changed_.notify_all();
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
};

// Each result starts with this status, so a message that is dropped for want of memory keeps it.
inline constexpr gpussl_status kUnfinished = GPUSSL_NO_RESOURCES;

// All who may still touch the caller's memory share the Job, so it is done when it is destroyed.
struct Job {
  Job(const gpussl_payload& given, bulk::Places where, RsaKeyMap keys)
      : payload(given), places(where), rsa_keys(std::move(keys)) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { completion->Signal(); }

  [[nodiscard]] bool on_host() const {
    return places.input != bulk::Memory::kDevice && places.output != bulk::Memory::kDevice;
  }
  [[nodiscard]] const uint8_t* InputOf(size_t index) const {
    return static_cast<const uint8_t*>(payload.input) + payload.messages[index].input_offset;
  }
  [[nodiscard]] uint8_t* OutputOf(size_t index) const {
    return static_cast<uint8_t*>(payload.output) + payload.messages[index].output_offset;
  }

  const gpussl_payload payload;
  const bulk::Places places;
  const RsaKeyMap rsa_keys;
  const Time submitted = Clock::now();
  const std::shared_ptr<Completion> completion = std::make_shared<Completion>();
};

}  // namespace gpussl::api
