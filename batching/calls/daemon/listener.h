// A socket on which the daemon accepts clients.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

class Listener {
 public:
  // The socket's owner and group may connect. A stale socket at `path` is replaced; anything else
  // there makes the constructor throw, with the reason.
  Listener(std::string path, std::optional<gid_t> group);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();  // Removes the socket, unless another has taken its place.

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  const std::string path_;
  Descriptor socket_;
  ino_t inode_ = 0;
};

}  // namespace gpussl
