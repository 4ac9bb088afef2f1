#include "batching/common/system/held_descriptor.h"

#include <fcntl.h>

#include <array>
#include <atomic>

#include "batching/common/system/ossl_heap.h"

namespace gpussl {
namespace {

// All timers and eventfds share one inode, so our open files are known by a mark: the signal that
// they would send under O_ASYNC, which they never have. The C library keeps this one from programs.
constexpr int kMark = 32;

// The mark does not tell our own files apart. This says who last got each of the lower numbers.
std::array<std::atomic<uint32_t>, 16384> holders;

}  // namespace

void HeldDescriptor::Hold(Descriptor file) {
  Close();
  serial_ = static_cast<uint32_t>(UniqueNumber());
  // A program that has closed its standard streams may still write to them.
  if (file && file.get() <= STDERR_FILENO) {
    file = Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  if (!file || fcntl(file.get(), F_SETSIG, kMark) != 0) return;
  fd_ = file.Release();
  if (fd_ < std::ssize(holders)) holders[fd_] = serial_;
}

int HeldDescriptor::get() const {
  if (fd_ < 0 || (fd_ < std::ssize(holders) && holders[fd_] != serial_)) return -1;
  return fcntl(fd_, F_GETSIG) == kMark ? fd_ : -1;
}

void HeldDescriptor::Close() {
  const Descriptor closed(get());
  fd_ = -1;
}

}  // namespace gpussl
