// A socket on which the daemon accepts clients.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// The ways to the daemon. Whoever comes by the last may speak for any user of any other host.
enum class Door : uint8_t { kFile, kAbstractName, kGateway };

class Listener {
 public:
  // The socket's owner and group may connect. A stale socket at `path` is replaced; anything else
  // there makes the constructor throw, with the reason.
  // One that is for gateways has no abstract name, and no group unless it is given one.
  Listener(std::string path, std::optional<gid_t> group, Door door = Door::kFile);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();  // Removes the socket, unless another has taken its place.

  [[nodiscard]] Door door() const { return door_; }
  [[nodiscard]] int fd() const { return socket_.get(); }
  // The same socket has an abstract name, for clients in a chroot. While another process has that
  // name, abstract_fd is -1, and Tick tries again.
  [[nodiscard]] int abstract_fd() const { return abstract_.get(); }
  void Tick();
  // file returns the socket file's owner, group and mode as they are now, unless it has gone.
  [[nodiscard]] std::optional<struct stat> file() const;

 private:
  void TakeAbstractName();

  const std::string path_;
  const std::string absolute_path_;
  const Door door_;
  Descriptor socket_, abstract_;
  ino_t inode_ = 0;
  bool name_is_taken_ = false, file_is_there_ = true;  // At the last look.
};

}  // namespace gpussl
