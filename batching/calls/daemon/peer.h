// Who a client is, and where it runs.
#pragma once

#include <sched.h>

#include <string>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

// The kernel vouches for `pid` and `uid`. The rest may be the client's own word, so it is only
// displayed, or steers routing.
struct Peer {
  pid_t pid = 0;  // Zero for a process outside the daemon's pid namespace.
  uid_t uid = 0;
  pid_t own_pid = 0;  // In the client's namespace.
  std::string name;   // Printable ASCII.
  cpu_set_t cores = {};
  CpuQuota quota;
  bool is_gateway = false;  // It came by the gateway's socket, so it speaks for other hosts' users.

  // InWords is for the log. It leaves out the pid, so that a server's workers count as repeats.
  [[nodiscard]] std::string InWords() const { return name + " (uid " + std::to_string(uid) + ")"; }
};

[[nodiscard]] Peer Identify(const Descriptor& socket, const Hello& hello);

}  // namespace gpussl
