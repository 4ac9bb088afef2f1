#include "batching/common/system/outlet.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "batching/common/system/text.h"

namespace gpussl {
namespace {

namespace fs = std::filesystem;

struct NamedDescriptor {
  int number;
  bool is_own;
};

std::optional<NamedDescriptor> DescriptorAt(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && !path.empty(); ++links) {
    const fs::path given = fs::absolute(path, error).parent_path();
    const fs::path folder = fs::weakly_canonical(given, error);
    if (const std::optional<uint32_t> number = ParseNumber(path.filename().native())) {
      const auto fd = static_cast<int>(*number);
      // These two serve where /proc is not mounted, as they do in a shell.
      if (given == "/dev/fd" || given == "/proc/self/fd") return NamedDescriptor{fd, true};
      if (folder.native().starts_with("/proc/") && folder.filename() == "fd") {
        const fs::path own = fs::weakly_canonical("/proc/self", error) / "";
        return NamedDescriptor{fd, folder.native().starts_with(own.native())};
      }
    }
    path = folder / fs::read_symlink(path, error);
    if (error) break;
  }
  return std::nullopt;
}

// Every descriptor that gpussl opens is closed on exec, and none that it inherited can be.
Descriptor CopyOfInherited(int fd) {
  const bool is_writable = fcntl(fd, F_GETFD) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
  errno = EBADF;
  return Descriptor(is_writable ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
}

}  // namespace

bool NamesDescriptor(const std::string& path) { return DescriptorAt(path).has_value(); }

Outlet::Outlet(int fd, std::string name) : name_(std::move(name)) { Adopt(CopyOfInherited(fd)); }

Outlet::Outlet(const std::string& path) : name_(path) {
  const std::optional<NamedDescriptor> named = DescriptorAt(path);
  Adopt(named && named->is_own
            ? CopyOfInherited(named->number)
            : Descriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY)));
}

void Outlet::Adopt(Descriptor file) {
  struct stat status = {};
  if (!file || fstat(file.get(), &status) != 0) ThrowErrno("cannot write " + name_);
  file_ = std::move(file);
  if (!S_ISREG(status.st_mode)) return;
  const bool appends = (fcntl(fd(), F_GETFL) & O_APPEND) != 0;
  if (appends || lseek(fd(), 0, SEEK_CUR) == status.st_size) start_ = status.st_size;
}

Outlet::~Outlet() {
  struct stat status = {};
  if (!start_ || written_ == 0 || fstat(fd(), &status) != 0) return;
  if (status.st_size == *start_ + written_ && ftruncate(fd(), *start_) == 0) {
    lseek(fd(), *start_, SEEK_SET);
  }
}

void Outlet::Write(std::string_view bytes) { WriteAll(fd(), bytes, name_, &written_); }

void WriteAll(int fd, std::string_view bytes, const std::string& name, off_t* written) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count > 0) {
      bytes.remove_prefix(count);
      if (written != nullptr) *written += count;
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      pollfd writable = {fd, POLLOUT};
      poll(&writable, 1, -1);
    } else {
      ThrowErrno("cannot write " + name);
    }
  }
}

}  // namespace gpussl
