// What the clients' reports say, of themselves and of the host.
#pragma once

#include <list>

#include "batching/calls/daemon/core_usage.h"
#include "batching/calls/daemon/status.h"
#include "batching/calls/executors/session.h"
#include "batching/calls/routing/host_view.h"

namespace gpussl {

// A Roster belongs to the daemon's main thread. A client may report anything, so its figures are
// only displayed, or bounded before they steer routing.
class Roster {
  struct Client;

 public:
  using Entry = std::list<Client>::iterator;

  // The session must last until Remove. `report` is null if the client's is of another version.
  Entry Add(const Session& session, Report* report, const Peer& peer);
  void Remove(Entry entry);
  [[nodiscard]] bool empty() const { return clients_.empty(); }

  [[nodiscard]] HostSample TakeSample(Time now);
  // EndSecond returns what all clients have done since its last call.
  Counters EndSecond();
  void Describe(Status& status) const;

 private:
  struct Client {
    const Session& session;
    Report& report;
    Peer peer;
    uint64_t connection;
    uint64_t cpu_work_ns = 0, offloaded_work_ns = 0, process_cpu_ns = 0;  // At the last sample.
    Counters counted = {}, last_second = {};                              // At the last EndSecond.
  };

  [[nodiscard]] uint64_t NumberConnection(pid_t pid);

  std::list<Client> clients_;
  Report no_report_ = {};
  Counters departed_ = {};
  Counters departed_this_second_ = {};  // What EndSecond has not seen of theirs.
  uint64_t strangers_ = 0;              // Clients so far from other pid namespaces.
  CoreUsage usage_;
  Time last_sample_ = Clock::now();
};

}  // namespace gpussl
