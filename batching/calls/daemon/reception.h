// The daemon's sockets, and those who have connected and not yet been heard.
#pragma once

#include <poll.h>

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batching/calls/channel/messages.h"
#include "batching/calls/daemon/disposer.h"
#include "batching/calls/daemon/listener.h"
#include "batching/calls/daemon/status.h"
#include "batching/calls/daemon/user_lookups.h"

namespace gpussl {

// A Reception belongs to the daemon's main thread.
class Reception {
 public:
  // A Greeter takes the valid Hello of a peer who is admitted. It may keep the socket, and throw.
  using Greeter = std::function<void(Descriptor& socket, const Hello& hello, Door door)>;

  // Refusals are counted in `status`.
  Reception(Disposer& disposer, Status& status) : disposer_(disposer), status_(status) {}

  void Listen(const std::string& path, std::optional<gid_t> group, Door door = Door::kFile) {
    listeners_.emplace_back(path, group, door);
  }
  void Close() { listeners_.clear(); }

  // Watch adds what to poll. Attend takes those entries after the poll.
  void Watch(std::vector<pollfd>& watched) const;
  void Attend(std::span<const pollfd> watched, const Greeter& greet);
  // Tick tries again whatever has failed.
  void Tick();

 private:
  struct Visitor {
    Descriptor socket;
    Time arrived;
    Door door;
    // One who has come by the abstract name may have to wait for the user database, to be admitted
    // or for the log to say how they could be.
    std::optional<bool> admitted;
    std::optional<UserQuery> query;
    std::shared_ptr<const UserLookup> lookup;
  };

  void Accept(const Listener& listener, bool by_abstract_name);
  static void Judge(const Listener& listener, Visitor& visitor);
  // AwaitLookup returns true once the visitor needs none.
  bool AwaitLookup(Visitor& visitor);
  void NoteRefused(const UserQuery& query, const UserLookup& lookup);
  // Hear returns false if the visitor has said nothing yet, or must wait.
  bool Hear(Visitor& visitor, const Greeter& greet);

  Disposer& disposer_;
  Status& status_;
  UserLookups lookups_;
  std::deque<Listener> listeners_;
  std::vector<Visitor> visitors_;
  bool accepting_ = true;
};

}  // namespace gpussl
