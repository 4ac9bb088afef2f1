// Finds the daemon, decides whether to trust it, and gets a channel from it.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "batching/calls/client/link.h"
#include "batching/calls/client/target.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

// One thread at a time may use a DaemonConnector.
class DaemonConnector {
 public:
  explicit DaemonConnector(const Target& target) : target_(target) {}

  // Update notices a daemon that has gone, and takes the next step towards one. A new connection
  // waits up to `patience` for its welcome; after that, later calls pick it up.
  void Update(Duration patience);

  [[nodiscard]] const std::shared_ptr<Link>& link() const { return link_; }
  [[nodiscard]] bool awaits_welcome() const { return static_cast<bool>(pending_); }
  // While there is no link, why_absent is set if this host has a daemon, so that the process should
  // not start a device of its own.
  [[nodiscard]] std::optional<CpuReason> why_absent() const { return why_absent_; }
  // problem says why the daemon at the socket cannot be used, or is empty.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // CloseInChild lets the daemon see the parent's exit. It is safe right after a fork, and nothing
  // else here may be used afterwards.
  void CloseInChild();

 private:
  void Connect();
  void ReadWelcome();
  [[nodiscard]] bool Trusts(uid_t owner) const;
  void Refuse(std::optional<CpuReason> reason, std::string problem);

  const Target& target_;
  Descriptor pending_;
  std::shared_ptr<Link> link_;
  std::optional<CpuReason> why_absent_;
  std::string problem_;
  bool had_link_ = false;
  std::atomic<int> socket_ = -1;  // Of `pending_` or `link_`.
  std::atomic<int> doorbell_ = -1;
};

// LocalUid looks a user up by number, or by name in /etc/passwd. Unlike getpwnam it loads no
// library and opens no socket.
std::optional<uid_t> LocalUid(const std::string& user);

}  // namespace gpussl
