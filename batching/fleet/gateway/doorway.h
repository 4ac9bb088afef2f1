// A gateway's port. gRPC has no limit on connections, and stops listening if it runs out of
// descriptors, so the gateway accepts them itself.
#pragma once

#include <poll.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/epoll_set.h"

namespace gpussl::fleet {

inline constexpr size_t kMostConnections = 4096;

// A connection that has no stream of a known host is a stranger's, and is cut before long.
struct Connection {
  std::atomic<int> streams = 0;
  std::atomic<bool> is_refused = false;  // It then has only the time to learn why.

  // The rest is the Doorway's.
  Descriptor copy;
  std::string peer, source;
  Time last_known;
};

// A Doorway belongs to the gateway's main thread, but any may call Find.
class Doorway {
 public:
  using Adopter = std::function<void(int listener, int connection)>;
  using Complaint = std::function<void(const std::string& peer, const std::string& why)>;

  // An empty host is every address. The constructor throws if it cannot listen.
  Doorway(const std::string& host, uint16_t port, Complaint complain);

  // address is HOST:PORT, with the port that Linux chose if it was asked to.
  [[nodiscard]] const std::string& address() const { return address_; }
  // Watch adds what to poll. Attend follows the poll.
  void Watch(std::vector<pollfd>& watched) const;
  void Attend(const Adopter& adopt, Time now);
  void Tick(Time now);

  // Find returns null for a connection that has ended.
  [[nodiscard]] std::shared_ptr<Connection> Find(const std::string& peer) const;

 private:
  // Admit takes an accepted socket, and returns false if it may not stay.
  [[nodiscard]] bool Admit(const Descriptor& socket, std::string peer, std::string source,
                           Time now);
  [[nodiscard]] bool MakeRoom();
  void Forget(const std::shared_ptr<Connection>& connection, bool cuts);

  const Complaint complain_;
  const size_t most_connections_;
  EpollSet<const Connection> hang_ups_;
  std::vector<Descriptor> listeners_;
  std::string address_;
  bool is_accepting_ = true;
  std::map<std::string, Time> paid_until_;  // By source: each connection costs it some time.

  mutable std::mutex mutex_;  // Guards changes to what follows, and other threads' reading.
  std::map<std::string, std::shared_ptr<Connection>> connections_;  // By peer.
};

}  // namespace gpussl::fleet
