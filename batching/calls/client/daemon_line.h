// A client's descriptors for one session with the daemon.
#pragma once

#include "batching/common/system/held_descriptor.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {

struct DaemonLine {
  // IsHungUp is also true if the program has closed the socket. The daemon sends nothing after its
  // welcome, so a readable socket has been hung up.
  [[nodiscard]] bool IsHungUp() const {
    const int fd = socket.get();
    return fd < 0 || AwaitReadable(fd, 0s);
  }
  // Close is safe right after a fork.
  void Close() {
    for (HeldDescriptor* const each : {&socket, &doorbell, &alarms, &relay}) each->Close();
  }

  uid_t owner = 0;  // The daemon's user.
  HeldDescriptor socket;
  HeldDescriptor doorbell, alarms;  // These lead to the scheduler, if the session has a device.
  HeldDescriptor relay;             // If the daemon is one.
  bool is_relay = false;
};

}  // namespace gpussl
