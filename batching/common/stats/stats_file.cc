#include "batching/common/stats/stats_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "batching/common/system/say.h"

namespace gpussl {
namespace {

// Without O_NONBLOCK, a pipe that nobody reads would hang the application.
Descriptor OpenForAppend(const std::string& path) {
  Descriptor file(
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0644));
  // A program that has closed its standard streams may still write to them.
  if (!file || file.get() > STDERR_FILENO) return file;
  return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

}  // namespace

StatsFile::StatsFile(const std::string& path)
    : path_(std::filesystem::absolute(path)), file_(OpenForAppend(path_)) {
  if (!file_) problem_ = "cannot open it: " + std::generic_category().message(errno);
  identity_ = IdentityOf(file_.get());
}

StatsFile::Identity StatsFile::IdentityOf(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return {status.st_dev, status.st_ino};
}

bool StatsFile::IsSameAs(const StatsFile& other) const {
  return path_ == other.path_ || (file_ && identity_ == other.identity_);
}

void StatsFile::Append(const std::string& line) const {
  // A daemon may have closed every descriptor, and given this number to a file of its own.
  const bool kept = file_ && IdentityOf(file_.get()) == identity_;
  const Descriptor reopened = kept ? Descriptor() : OpenForAppend(path_);
  if (kept || reopened) WriteWithoutSignals(kept ? file_.get() : reopened.get(), line + "\n");
}

}  // namespace gpussl
