#include "batching/common/stats/stats_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>

namespace gpussl {
namespace {

// Without O_NONBLOCK, a pipe that nobody reads would hang the application.
int OpenForAppend(const std::string& path) {
  return open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
              0644);
}

}  // namespace

StatsFile::StatsFile(const std::string& path)
    : path_(path),
      file_(OpenForAppend(path), "cannot open it"),
      identity_(IdentityOf(file_.get())) {
  if (char* const absolute = realpath(path.c_str(), nullptr)) {
    path_ = absolute;
    std::free(absolute);
  }
}

StatsFile::Identity StatsFile::IdentityOf(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return {status.st_dev, status.st_ino};
}

void StatsFile::Append(const std::string& line) const {
  // A daemon may have closed every descriptor, and given this number to a file of its own.
  const bool kept = IdentityOf(file_.get()) == identity_;
  const Descriptor reopened(kept ? -1 : OpenForAppend(path_));
  const std::string text = line + "\n";
  [[maybe_unused]] const ssize_t written =
      write(kept ? file_.get() : reopened.get(), text.data(), text.size());
}

}  // namespace gpussl
