// Where a client may send its work.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "batching/calls/channel/messages.h"
#include "batching/common/devices/choices.h"
#include "batching/common/devices/placement.h"
#include "batching/common/system/clock.h"

namespace gpussl {

struct Target {
  Hardware hardware;                    // For embedded schedulers.
  std::string socket = kDefaultSocket;  // Empty for no daemon.
  std::string daemon_user = "gpussl";
  std::optional<uid_t> daemon_uid;       // If it was known before the process entered a chroot.
  Duration deadline = kDefaultDeadline;  // Added to the time that a request should take.
  Duration key_wait = 3s;                // For which a call with a held key waits for the daemon.
  bool is_gateway = false;               // The socket is the daemon's --gateway-socket.

  bool operator==(const Target&) const = default;
};

}  // namespace gpussl
