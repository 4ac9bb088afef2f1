// An epoll set whose descriptors have owners.
#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>
#include <unordered_map>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// Linux is given no address, so no event can lead to an owner that has been removed. One thread at
// a time may use an EpollSet.
template <typename Owner>
class EpollSet {
 public:
  // fd is readable while any of the set is ready.
  [[nodiscard]] int fd() const { return set_.get(); }

  // Add returns false, and sets errno, if Linux refuses. A descriptor with no owner only makes fd
  // readable.
  [[nodiscard]] bool Add(const Descriptor& watched, uint32_t events, Owner* owner) {
    owners_[watched.get()] = owner;
    epoll_event event = {.events = events, .data = {.fd = watched.get()}};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, watched.get(), &event) == 0) return true;
    owners_.erase(watched.get());
    return false;
  }

  void Remove(const Descriptor& watched) {
    if (owners_.erase(watched.get()) != 0) epoll_ctl(fd(), EPOLL_CTL_DEL, watched.get(), nullptr);
  }

  // VisitReady calls visit(Owner&) once for each of the first that are ready, and does not wait.
  void VisitReady(const auto& visit) {
    std::array<epoll_event, 256> events;
    const int count = epoll_wait(fd(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const auto found = owners_.find(event.data.fd);
      if (found != owners_.end() && found->second != nullptr) visit(*found->second);
    }
  }

 private:
  const Descriptor set_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::unordered_map<int, Owner*> owners_;
};

}  // namespace gpussl
