// One descriptor that tells of the end of any number of jobs.
#pragma once

#include <sys/eventfd.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "batching/common/system/descriptor.h"

namespace gpussl::python {

// Any thread may use a Bell, with or without Python's lock.
class Bell {
 public:
  // The descriptor is readable while Take has something to return.
  [[nodiscard]] int fd() const { return event_.get(); }

  // Expect comes before each Ring, which then needs no memory.
  void Expect() {
    const std::lock_guard lock(mutex_);
    if (expected_ == rung_.capacity()) rung_.reserve(2 * expected_ + 1);
    ++expected_;
  }

  void Ring(uint64_t token) noexcept {
    const std::lock_guard lock(mutex_);
    if (rung_.empty()) eventfd_write(fd(), 1);
    rung_.push_back(token);
  }

  [[nodiscard]] std::vector<uint64_t> Take() {
    const std::lock_guard lock(mutex_);
    std::vector<uint64_t> tokens = rung_;
    eventfd_t ignored = 0;
    eventfd_read(fd(), &ignored);
    expected_ -= tokens.size();
    rung_.clear();
    return tokens;
  }

 private:
  const Descriptor event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"};
  std::mutex mutex_;
  std::vector<uint64_t> rung_;
  size_t expected_ = 0;
};

}  // namespace gpussl::python
