// A process's ways to a device for one Target: the daemon if it is there, else schedulers of its
// own.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "batching/calls/client/daemon_connector.h"
#include "batching/calls/client/held_client.h"
#include "batching/calls/client/link.h"
#include "batching/calls/executors/station.h"
#include "batching/calls/routing/load_meter.h"
#include "batching/calls/routing/router.h"
#include "batching/common/stats/tallies.h"

namespace gpussl {

class Process;

struct Links {
  std::shared_ptr<Link> daemon;
  std::vector<std::shared_ptr<Link>> embedded;
  std::optional<CpuReason> why_no_daemon;  // Set if this host has one.
  CpuReason why_no_embedded = CpuReason::kStarting;

  bool operator==(const Links&) const = default;
};

// Any thread may use an Offloader. It makes no thread and no connection until a call needs one.
class Offloader {
 public:
  Offloader(Target target, Process& process);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] Process& process() const { return process_; }
  [[nodiscard]] Router& router() { return router_; }
  [[nodiscard]] LoadMeter& meter() { return meter_; }

  // LinksFor returns the links for a call that starts now, or null if there are none yet. From time
  // to time it looks for the daemon, or starts a device. Only kAlways waits for either.
  std::shared_ptr<const Links> LinksFor(Offload mode, Time now);
  void Forget(const Key& key);

  [[nodiscard]] HeldClient& held() { return held_; }
  // LinksWithDaemon connects now if it must, waiting up to `patience` for a new connection's
  // welcome. It returns null, and fills `why_not`, if there is no daemon. A process that calls it
  // starts no device of its own from then on.
  std::shared_ptr<const Links> LinksWithDaemon(Duration patience, HeldReply& why_not);
  // CountOnCpu is for a held key's call that was never routed.
  void CountOnCpu(Algorithm algorithm, CpuReason reason);

  // Tally counts AES or HMAC updates on the CPU. They reach the process's counters, and the daemon,
  // with a later Tally or with SettleTallies.
  void Tally(Algorithm algorithm, CpuReason reason, uint32_t count) {
    if (tallies_.Add(algorithm, reason, count)) SettleTallies();
  }
  void SettleTallies();

  struct DeviceReport {
    std::string via, name, state, problem, tuning;
  };
  [[nodiscard]] std::vector<DeviceReport> Devices();

  void WakeEmbedded();
  void StopEmbedded();
  void CloseInChild() { connector_.CloseInChild(); }

 private:
  // Each group of threads has its own copy, so that they share no lock and no reference count.
  struct alignas(64) Replica {
    std::mutex mutex;
    std::shared_ptr<const Links> links;
  };

  [[nodiscard]] std::shared_ptr<const Links> CurrentLinks();
  void Maintain(Offload mode, Time now);
  void MaintainEmbedded(Time now);
  [[nodiscard]] std::shared_ptr<Link> LinkTo(size_t station) const;
  // PublishDaemon takes what the connector has now.
  void PublishDaemon();
  void Publish();

  const Target target_;
  Process& process_;
  Router router_{1};
  LoadMeter meter_;
  Tallies tallies_;
  std::array<Replica, kThreadShards> replicas_;
  std::atomic<Time> next_maintenance_ = Time();
  std::atomic<bool> settled_for_always_ = false;
  HeldClient held_{*this};

  std::mutex mutex_;  // Guards what follows.
  DaemonConnector connector_;
  std::deque<Station> stations_;
  Links links_, published_;
  std::string embedded_problem_;
  Time next_connection_;  // For a held key.
  bool stopped_ = false;
};

}  // namespace gpussl
