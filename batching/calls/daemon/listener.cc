#include "batching/calls/daemon/listener.h"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>
#include <stdexcept>
#include <thread>

#include "batching/common/system/event_log.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

// Daemons take turns in a folder, or two could each find a socket stale and remove the other's.
// Any reader of the folder can hold the lock, so the wait is bounded.
Descriptor LockFolderOf(const std::string& absolute_path) {
  const std::string folder = absolute_path.substr(0, absolute_path.rfind('/') + 1);
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const Time give_up = Clock::now() + 5s;
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         Clock::now() < give_up) {
    std::this_thread::sleep_for(1ms);
  }
  return lock;
}

void RemoveIfStale(const std::string& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    throw std::runtime_error(path + " exists and is not a socket; move it or choose another path");
  }
  if (const Descriptor live = ConnectTo(path)) {
    throw std::runtime_error("another daemon (" + PidInWords(PeerOf(live).pid) + ") is serving " +
                             path + "; stop it or choose another path");
  }
  if (errno != ECONNREFUSED) ThrowErrno(path + " may be in use, so it is left alone");
  if (unlink(path.c_str()) != 0) ThrowErrno("cannot remove the stale socket " + path);
}

}  // namespace

Listener::Listener(std::string path, std::optional<gid_t> group, Door door)
    : path_(std::move(path)), absolute_path_(std::filesystem::absolute(path_)), door_(door) {
  std::error_code shown_by_bind;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), shown_by_bind);
  const Descriptor lock = LockFolderOf(absolute_path_);
  RemoveIfStale(path_);

  const mode_t mask = umask(door == Door::kGateway ? 0177 : 0117);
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
  // The daemon's own group is its clients', and must not have the socket even for a moment.
  if (group && door == Door::kGateway) chmod(path_.c_str(), 0660);
  TakeAbstractName();
}

void Listener::Tick() {
  TakeAbstractName();
  const bool was_there = std::exchange(file_is_there_, file().has_value());
  if (was_there && !file_is_there_) {
    LogEvent(
        "socket",
        path_ +
            " has been removed or replaced, so no new client can reach this daemon; restart it");
  }
}

void Listener::TakeAbstractName() {
  if (abstract_ || door_ == Door::kGateway) return;
  abstract_ = ListenOn(AbstractNameOf(absolute_path_));
  const bool was_taken = std::exchange(name_is_taken_, !abstract_ && errno == EADDRINUSE);
  if (name_is_taken_ && !was_taken) {
    LogEvent("socket",
             "another process has the abstract name of " + path_ +
                 ", so clients in a chroot cannot reach this daemon yet; ss -xlp shows which");
  }
  if (was_taken && abstract_) LogEvent("socket", "clients in a chroot can now reach " + path_);
}

std::optional<struct stat> Listener::file() const {
  struct stat status = {};
  const bool ours = lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_;
  return ours ? std::optional(status) : std::nullopt;
}

Listener::~Listener() {
  // While this still listens, no other daemon takes the file for stale.
  abstract_ = {};
  if (file()) unlink(path_.c_str());
}

}  // namespace gpussl
