#include "batching/calls/daemon/roster.h"

#include <algorithm>
#include <bit>

#include "batching/calls/daemon/client_cores.h"

namespace gpussl {
namespace {

Duration Advance(uint64_t& last, const Count& count, Duration most) {
  const uint64_t value = count.get();
  return Duration(std::min<uint64_t>(value - std::exchange(last, value), most.count()));
}

}  // namespace

Roster::Entry Roster::Add(const Session& session, Report* report, const Peer& peer) {
  return clients_.insert(clients_.end(), {session, report != nullptr ? *report : no_report_, peer,
                                          NumberConnection(peer.pid)});
}

void Roster::Remove(Entry entry) {
  departed_.AddAll(entry->report.counters);
  departed_this_second_.AddAll(entry->report.counters.Since(entry->counted));
  clients_.erase(entry);
}

// All clients from other pid namespaces have pid 0, so their numbers are never used again.
uint64_t Roster::NumberConnection(pid_t pid) {
  if (pid == 0) return strangers_++;
  uint64_t number = 0;
  for (const Client& client : clients_) {
    if (client.peer.pid == pid && !client.session.ended()) {
      number = std::max(number, client.connection + 1);
    }
  }
  return number;
}

HostSample Roster::TakeSample(Time now) {
  HostSample sample = {.interval = now - std::exchange(last_sample_, now)};
  ClientCores cores;
  for (Client& client : clients_) {
    Report& report = client.report;
    if (report.active_threads.load(std::memory_order_relaxed) == 0) continue;
    const int threads = std::popcount(report.active_threads.exchange(0));
    const Duration most = std::min<Duration>(sample.interval, 10s) * 64 * threads;
    sample.callers += threads;
    sample.cpu_work += Advance(client.cpu_work_ns, report.cpu_work_ns, most);
    sample.offloaded_work += Advance(client.offloaded_work_ns, report.offloaded_work_ns, most);
    // A first report holds all the time from before the client connected.
    const Duration most_used = client.process_cpu_ns == 0 ? 0ns : most;
    cores.Add(client.peer.cores, client.peer.quota,
              Advance(client.process_cpu_ns, report.process_cpu_ns, most_used));
  }
  if (sample.callers != 0) cores.Describe(sample, usage_.BusyShare(cores.all(), now));
  return sample;
}

Counters Roster::EndSecond() {
  Counters all = std::exchange(departed_this_second_, {});
  for (Client& client : clients_) {
    client.last_second = client.report.counters.Since(client.counted);
    client.counted.AddAll(client.last_second);
    all.AddAll(client.last_second);
  }
  return all;
}

void Roster::Describe(Status& status) const {
  status.totals = departed_;
  for (const Client& client : clients_) {
    const Counters counters = client.report.counters;
    status.totals.AddAll(counters);
    if (client.session.ended()) continue;
    const uint32_t grants = client.session.grant_count();
    status.held.clients += grants != 0 ? 1 : 0;
    status.clients.push_back({client.peer, client.connection, client.session.loaded_keys + grants,
                              counters, client.last_second});
  }
  std::ranges::stable_sort(status.clients, {},
                           [](const ClientStatus& client) { return client.peer.pid; });
}

}  // namespace gpussl
