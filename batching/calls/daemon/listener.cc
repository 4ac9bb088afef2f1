#include "batching/calls/daemon/listener.h"

#include <sys/stat.h>

#include <filesystem>
#include <stdexcept>

#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

void RemoveIfStale(const std::string& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    throw std::runtime_error(path + " exists and is not a socket; move it or choose another path");
  }
  if (const Descriptor live = ConnectTo(path)) {
    throw std::runtime_error("another daemon (pid " + std::to_string(PeerOf(live).pid) +
                             ") is serving " + path + "; stop it or choose another path");
  }
  if (errno != ECONNREFUSED) ThrowErrno(path + " may be in use, so it is left alone");
  if (unlink(path.c_str()) != 0) ThrowErrno("cannot remove the stale socket " + path);
}

}  // namespace

Listener::Listener(std::string path, std::optional<gid_t> group) : path_(std::move(path)) {
  std::error_code shown_by_bind;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), shown_by_bind);
  RemoveIfStale(path_);

  const mode_t mask = umask(0117);
  socket_ = ListenOn(path_);
  umask(mask);
  struct stat status = {};
  if (!socket_ || lstat(path_.c_str(), &status) != 0) ThrowErrno("cannot listen on " + path_);
  inode_ = status.st_ino;
  if (group && lchown(path_.c_str(), static_cast<uid_t>(-1), *group) != 0) {
    const int cause = errno;
    unlink(path_.c_str());
    throw std::system_error(cause, std::generic_category(),
                            "cannot give " + path_ + " to that group; this user must be in it");
  }
}

Listener::~Listener() {
  struct stat status = {};
  if (lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_) unlink(path_.c_str());
}

}  // namespace gpussl
