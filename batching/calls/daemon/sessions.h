// The daemon's sessions: who gets one, with which device, and what they say on their sockets.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "batching/calls/daemon/devices.h"
#include "batching/calls/daemon/disposer.h"
#include "batching/calls/daemon/remote_executor.h"
#include "batching/calls/daemon/roster.h"
#include "batching/calls/executors/cpu_executor.h"
#include "batching/common/system/epoll_set.h"
#include "batching/keys/catalog.h"
#include "batching/keys/grant.h"
#include "batching/keys/keyring.h"

namespace gpussl {

// Sessions belong to the daemon's main thread.
class Sessions {
 public:
  // Refusals are counted in `status`. `remote` is null unless the daemon is a relay.
  Sessions(const Devices& devices, Keyring& keyring, std::shared_ptr<Ledger> ledger,
           RemoteExecutor* remote, Disposer& disposer, Status& status);
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;
  ~Sessions();  // Ends them all, and waits for the operations that have begun on the CPU.

  // Admit answers a Hello of this version, and keeps the socket if it takes the client. It throws
  // if it is short of something.
  void Admit(Descriptor& socket, const Hello& hello, const Peer& peer);
  // Attend is for when fd is readable.
  [[nodiscard]] int fd() const { return poller_.fd(); }
  void Attend();

  // Sweep lets go of the sessions that their executors have finished with.
  void Sweep();
  // OfferDevices has those connect again who would get a device that works, and have none.
  void OfferDevices();
  // Rebalance does the same for those past each device's share.
  void Rebalance();
  // UnlockChannels follows the locking of the process's memory.
  void UnlockChannels();

  [[nodiscard]] Roster& roster() { return roster_; }
  // Describe comes after the devices have described themselves.
  void Describe(Status& status) const;

 private:
  struct Client {
    std::shared_ptr<Session> session;
    Peer peer;
    bool takes_advice;
    std::optional<size_t> device;
    std::weak_ptr<const SchedulerShared> scheduler;  // The device may have another by now.
    std::optional<Roster::Entry> entry;
    CpuExecutor cpu;
    bool is_superseded = false;
    bool is_over = false;  // This thread has seen its end.
  };

  [[nodiscard]] std::shared_ptr<UserShare> ShareOf(uid_t uid);
  [[nodiscard]] bool HasRoomForSession(const UserShare& share) const;
  [[nodiscard]] bool HasRoomOnDevice(const UserShare& share, size_t on_devices) const;
  [[nodiscard]] Welcome::Lack LackOf(const Hello& hello, const UserShare& share) const;
  [[nodiscard]] size_t DeviceFor(const cpu_set_t& cores) const;
  // CountOn counts the live clients of one device, or of all.
  [[nodiscard]] size_t CountOn(std::optional<size_t> device) const;
  [[nodiscard]] bool HasWorkingDevice(const Client& client) const;
  // What has come from one gateway goes to no other.
  [[nodiscard]] RemoteExecutor* RemoteFor(const Client& client) const {
    return client.peer.is_gateway ? nullptr : remote_;
  }
  void Open(Client& client, Welcome::Lack lack);
  void NoteLimit(const Peer& peer, const std::string& consequence);
  // Hear returns false if the client has gone. It throws ProtocolError.
  bool Hear(Client& client);
  static void Supersede(Client& client);
  void End(Client& client);

  const Devices& devices_;
  Keyring& keyring_;
  Catalog catalog_{keyring_.Folders()};
  const std::shared_ptr<Ledger> ledger_;
  RemoteExecutor* const remote_;
  Disposer& disposer_;
  Status& status_;
  EpollSet<Client> poller_;
  std::map<uid_t, std::weak_ptr<UserShare>> shares_;
  std::list<Client> clients_;  // Oldest first.
  Roster roster_;
};

}  // namespace gpussl
