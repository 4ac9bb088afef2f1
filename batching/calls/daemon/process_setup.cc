#include "batching/calls/daemon/process_setup.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <climits>
#include <csignal>

#include "batching/common/system/sandbox.h"

namespace gpussl {
namespace {

constexpr uint32_t kLockedSlots = 256;
constexpr uint32_t kLockedBuffers = 16;

rlim_t Raise(int resource) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
  return limit.rlim_cur;
}

void SetLimits() {
  Raise(RLIMIT_NOFILE);
  // Shared memory counts as a file, though few of its pages are ever touched.
  if (Raise(RLIMIT_FSIZE) < sizeof(Channel)) {
    throw std::runtime_error(
        "the limit on file sizes is below the " + std::to_string((sizeof(Channel) >> 20) + 1) +
        " MiB that a client's shared memory needs; raise ulimit -f or LimitFSIZE");
  }
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
}

void Unlock(const void* start, const void* end) {
  munlock(start, static_cast<const char*>(end) - static_cast<const char*>(start));
}

}  // namespace

Descriptor TakeOverProcess() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  AlwaysTune();
  SetLimits();
  return {signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"};
}

void KeepSecretsIn() {
  prctl(PR_SET_DUMPABLE, 0);
  // Under a limit, this would make later allocations fail.
  rlimit lockable = {};
  getrlimit(RLIMIT_MEMLOCK, &lockable);
  if (lockable.rlim_cur == RLIM_INFINITY || geteuid() == 0) {
    mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT);
  }
}

void UnlockMostOf(Channel& channel) {
  Unlock(&channel.slots[kLockedSlots], channel.buffers);
  Unlock(channel.buffers[kLockedBuffers], &channel + 1);
}

int DescriptorsForOneUser() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 2, INT_MAX));
}

}  // namespace gpussl
