// How another thread gets the attention of the daemon's main thread.
#pragma once

#include <sys/eventfd.h>

#include <memory>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// Copies of a Bell are the same bell, so a thread that outlives the daemon may still ring it.
class Bell {
 public:
  [[nodiscard]] int fd() const { return event_->get(); }
  void Ring() const { eventfd_write(fd(), 1); }
  void Silence() const {
    eventfd_t rings = 0;
    eventfd_read(fd(), &rings);
  }

 private:
  std::shared_ptr<const Descriptor> event_ =
      std::make_shared<Descriptor>(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
};

}  // namespace gpussl
