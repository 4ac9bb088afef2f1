// The daemon's clients, and what their reports say about the host.
#pragma once

#include <sched.h>
#include <sys/socket.h>

#include <memory>
#include <string>
#include <vector>

#include "batching/calls/daemon/core_usage.h"
#include "batching/calls/daemon/disposer.h"
#include "batching/calls/daemon/status.h"
#include "batching/calls/routing/host_view.h"
#include "batching/calls/scheduler/endpoint.h"

namespace gpussl {

// A Roster belongs to the daemon's main thread. A client may report anything, so its figures are
// only displayed, or bounded before they steer routing.
class Roster {
 public:
  explicit Roster(Disposer& disposer) : disposer_(disposer) {}

  void Add(std::shared_ptr<Endpoint> endpoint, size_t device);
  // HangUp makes a device's clients connect again, but for the `keep` oldest.
  void HangUp(size_t device, size_t keep = 0);
  // Sweep lets go of the clients that their scheduler has finished with.
  void Sweep();

  [[nodiscard]] size_t size() const { return clients_.size(); }
  [[nodiscard]] size_t CountOn(size_t device) const;
  [[nodiscard]] HostSample TakeSample(Time now);
  // Operations returns RSA's totals on the device and on the CPU.
  [[nodiscard]] std::pair<uint64_t, uint64_t> Operations() const;
  void Describe(Status& status) const;

 private:
  struct Client {
    std::shared_ptr<Endpoint> endpoint;
    size_t device;
    ucred peer;
    std::string name;
    cpu_set_t cores;
    uint64_t cpu_work_ns = 0, offloaded_work_ns = 0;  // At the last sample.

    [[nodiscard]] Report& report() const { return endpoint->channel()->report; }
  };

  Disposer& disposer_;
  std::vector<Client> clients_;
  Counters departed_ = {};
  CoreUsage usage_;
  Time last_sample_ = Clock::now();
};

}  // namespace gpussl
