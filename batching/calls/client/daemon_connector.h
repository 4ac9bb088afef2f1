// Gets a session from the daemon, and another when that one is lost or superseded.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "batching/calls/client/held_client.h"
#include "batching/calls/client/link.h"
#include "batching/calls/client/target.h"

namespace gpussl {

// One thread at a time may use a DaemonConnector.
class DaemonConnector {
 public:
  explicit DaemonConnector(const Target& target) : target_(target) {}

  // Update notices a daemon that has gone, and takes the next step towards one. A new connection
  // waits up to `patience` for its welcome; after that, later calls pick it up.
  void Update(Duration patience);

  // Expect is for a process that knows that this host has a daemon.
  void Expect() { has_met_ = true; }

  [[nodiscard]] const std::shared_ptr<Link>& link() const { return link_; }
  [[nodiscard]] bool awaits_welcome() const { return pending_ != nullptr; }
  // While there is no link, why_absent is set if this host has a daemon, so that the process should
  // not start a device of its own.
  [[nodiscard]] std::optional<CpuReason> why_absent() const { return why_absent_; }
  // not_admitted is set if the daemon is there, and this user may not use it.
  [[nodiscard]] bool not_admitted() const { return not_admitted_; }
  // problem says why the daemon at the socket cannot be used, or is empty.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  // WhyNoHeldKeys is for when there is no link.
  [[nodiscard]] HeldReply WhyNoHeldKeys() const;

  // CloseInChild lets the daemon see the parent's exit. It is safe right after a fork, and nothing
  // else here may be used afterwards.
  void CloseInChild();

 private:
  struct Connection;

  void Connect();
  void ReadWelcome();
  void OpenSession(const std::shared_ptr<Connection>& connection, Welcome::Lack lack,
                   std::vector<Descriptor> files);
  void NoteNotAdmitted();
  void Refuse(std::optional<CpuReason> reason, std::string problem);

  const Target& target_;
  std::shared_ptr<Connection> pending_;
  std::shared_ptr<Link> link_;
  std::optional<CpuReason> why_absent_;
  std::string problem_;
  bool has_met_ = false;
  bool not_admitted_ = false;
  bool is_turned_away_ = false;  // By the daemon itself, which will not soon think again.
  // Those of `pending_` and `link_`.
  std::atomic<DaemonLine*> pending_line_ = nullptr, open_line_ = nullptr;
};

}  // namespace gpussl
