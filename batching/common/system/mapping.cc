#include "batching/common/system/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <stdexcept>

#include "batching/common/system/sandbox.h"

namespace gpussl {

namespace {

// The first pages are the busiest. Half of what the process may lock is left to the application.
void KeepOutOfSwap(void* start, size_t size) noexcept try {
  if (!MayTune()) return;
  rlimit limit = {};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  mlock2(start, std::min<size_t>(size, limit.rlim_cur / 2), MLOCK_ONFAULT);
} catch (const std::bad_alloc&) {
  // The pages work without.
}

}  // namespace

Pages::Pages(size_t size, Sharing sharing, Access for_others) : size_(size), sharing_(sharing) {
  if (sharing == Sharing::kThisProcess) {
    Map(-1, Access::kReadWrite);
    KeepOutOfSwap(data_, size);
    return;
  }
  file_ = Descriptor(memfd_create("gpussl", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) ThrowErrno("sizing shared memory");
  Map(file_.get(), Access::kReadWrite);
  // A peer that could shrink the file would kill this process with SIGBUS.
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL |
                    (for_others == Access::kRead ? F_SEAL_FUTURE_WRITE : 0);
  if (fcntl(file_.get(), F_ADD_SEALS, seals) != 0) {
    munmap(data_, size_);
    ThrowErrno("sealing shared memory");
  }
}

Pages::Pages(size_t size, const Descriptor& file, Access access)
    : size_(size), sharing_(Sharing::kOtherProcesses) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0 || static_cast<size_t>(status.st_size) != size) {
    throw std::runtime_error("shared memory has the wrong size");
  }
  Map(file.get(), access);
}

Pages::~Pages() { munmap(data_, size_); }

void Pages::Map(int fd, Access access) {
  data_ = mmap(nullptr, size_, access == Access::kRead ? PROT_READ : PROT_READ | PROT_WRITE,
               (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | MAP_NORESERVE, fd, 0);
  if (data_ == MAP_FAILED) ThrowErrno("mapping memory");
  madvise(data_, size_, MADV_DONTDUMP);
  madvise(data_, size_, MADV_DONTFORK);
}

}  // namespace gpussl
