#include "batching/common/system/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cuda/base/wiped.h"

namespace gpussl {

std::string ReadFile(const std::string& path, size_t most, Writer writer) {
  const int patience = writer == Writer::kAwaited ? 0 : O_NONBLOCK;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | patience));
  std::string text;
  text.reserve(std::min<size_t>(most, 64 << 10));  // A key leaves no copies behind.
  Wiped<std::array<char, 4096>> piece;
  for (ssize_t count = -1; count != 0;) {
    count = file ? read(file.get(), piece.data(), piece.size()) : -1;
    const bool too_large = count > 0 && text.size() + count > most;
    if (too_large) errno = EFBIG;
    if (count < 0 || too_large) ThrowErrno("cannot read " + path);
    text.append(piece.data(), count);
  }
  return text;
}

std::string FollowLinks(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::filesystem::path at = path;
  for (int i = 0; i < kMostLinks && std::filesystem::is_symlink(at); ++i) {
    at = at.parent_path() / std::filesystem::read_symlink(at);
  }
  return at;
}

Replacement::Replacement(const std::string& path, mode_t mode, Manner manner)
    : target_(NamesDescriptor(path) ? path : FollowLinks(path)) {
  if (NamesDescriptor(path)) {
    outlet_.emplace(path);
    file_ = Descriptor(memfd_create("gpussl-output", MFD_CLOEXEC), "memfd_create");
    return;
  }
  struct stat old = {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    throw std::system_error(EINVAL, std::generic_category(), path + " is not a regular file");
  }
  if (manner.nameless) {
    const std::string folder = std::filesystem::absolute(target_).parent_path();
    file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  }
  if (!file_) CreateNamed();
  if (manner.nameless && !temporary_.empty()) unlink(std::exchange(temporary_, "").c_str());
  if (exists && manner.keeps_access) {
    GiveAccess(old.st_uid, old.st_gid, old.st_mode & ~(manner.is_secret ? S_IRWXO : 0U));
  } else {
    GiveAccess(-1, -1, mode);
  }
}

Replacement::~Replacement() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Replacement::CreateNamed() {
  std::string name = target_ + ".partial-XXXXXX";
  file_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (!file_) ThrowErrno("cannot write beside " + target_);
  temporary_ = std::move(name);
}

void Replacement::GiveAccess(uid_t owner, gid_t group, mode_t mode) {
  const bool is_own = owner == static_cast<uid_t>(-1);
  if ((is_own || fchown(file_.get(), owner, group) == 0) &&
      fchmod(file_.get(), mode & 07777) == 0) {
    return;
  }
  const int error = errno;
  unlink(std::exchange(temporary_, "").c_str());
  errno = error;
  ThrowErrno("cannot keep the owner and mode of " + target_);
}

void Replacement::VanishOnSignals() const {
  if (temporary_.empty()) return;
  static std::array<std::atomic<const char*>, 2> paths;  // Never freed.
  paths[paths[0] == nullptr ? 0 : 1] = strdup(temporary_.c_str());
  const auto vanish = [](int signal) {
    for (const char* path : paths) {
      if (path != nullptr) unlink(path);
    }
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, vanish);
}

// Only a file from O_TMPFILE can be linked. Where there is none, as on NFS, it is copied.
void Replacement::GiveName() {
  const std::string own = "/proc/self/fd/" + std::to_string(file_.get());
  struct stat status = {};
  fstat(file_.get(), &status);
  const std::string name = target_ + ".partial-" + std::to_string(status.st_ino);
  if (linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    temporary_ = name;
    return;
  }
  const Descriptor nameless = std::move(file_);
  CreateNamed();
  VanishOnSignals();
  for (off_t at = 0; at < status.st_size;) {
    if (sendfile(file_.get(), nameless.get(), &at, status.st_size - at) <= 0) {
      ThrowErrno("cannot write " + target_);
    }
  }
  GiveAccess(status.st_uid, status.st_gid, status.st_mode);
  if (fsync(file_.get()) != 0) ThrowErrno("cannot write " + target_);
}

void Replacement::Write(std::string_view bytes) const { WriteAll(file_.get(), bytes, target_); }

void Replacement::Prepare() {
  if (!file_) return;
  if (outlet_) {
    Wiped<std::array<char, 4096>> piece;
    for (off_t at = 0, count = -1; count != 0; at += count) {
      count = pread(file_.get(), piece.data(), piece.size(), at);
      if (count < 0) ThrowErrno("cannot write " + target_);
      outlet_->Write({piece.data(), static_cast<size_t>(count)});
    }
  } else {
    if (fsync(file_.get()) != 0) ThrowErrno("cannot write " + target_);
    if (temporary_.empty()) GiveName();
  }
  file_ = {};
}

void Replacement::Commit() {
  Prepare();
  if (outlet_) return outlet_->Commit();
  if (rename(temporary_.c_str(), target_.c_str()) != 0) ThrowErrno("cannot write " + target_);
  temporary_.clear();
}

}  // namespace gpussl
