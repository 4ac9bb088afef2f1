// What makes the daemon a relay: an executor that has other hosts use their held keys.
#pragma once

#include <memory>

#include "batching/calls/daemon/fleet_status.h"
#include "batching/calls/executors/session.h"
#include "batching/keys/grant.h"

namespace gpussl {

// These methods are for the daemon's main thread. Requests do not pass through them.
class RemoteExecutor {
 public:
  virtual ~RemoteExecutor() = default;

  // Attach returns the client's end of the socket for its RelayMessages. The executor lets go of
  // the session soon after it has ended.
  [[nodiscard]] virtual Descriptor Attach(const std::shared_ptr<Session>& session) = 0;
  // Bind gives a handle to a key that a gateway may have. `own` is null unless this host has it
  // too.
  virtual void Bind(const Session& session, uint32_t handle, const KeyTag& tag, const KeyUser& user,
                    std::shared_ptr<const Grant> own) = 0;
  // List answers a kListRemoteKeys, later. It throws ProtocolError.
  virtual void List(const Session& session, uint32_t slot, const KeyUser& user) = 0;
  [[nodiscard]] virtual FleetSide Describe() = 0;
};

}  // namespace gpussl
