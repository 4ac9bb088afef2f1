#include "batching/calls/daemon/roster.h"

#include <algorithm>
#include <bit>
#include <fstream>

#include "batching/common/system/threads.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

// A process chooses its own name, so all but printable ASCII is kept from the operator's terminal.
std::string NameOfProcess(pid_t pid) {
  std::string name;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/comm"), name);
  std::ranges::replace_if(name, [](char c) { return c < ' ' || c > '~'; }, '?');
  return name.empty() ? "?" : name;
}

Duration Advance(uint64_t& last, const Count& count, Duration most) {
  const uint64_t value = count.get();
  return Duration(std::min<uint64_t>(value - std::exchange(last, value), most.count()));
}

}  // namespace

void Roster::Add(std::shared_ptr<Endpoint> endpoint, size_t device) {
  const ucred peer = PeerOf(endpoint->socket());
  clients_.push_back(
      {std::move(endpoint), device, peer, NameOfProcess(peer.pid), CoresOfProcess(peer.pid)});
}

void Roster::HangUp(size_t device, size_t keep) {
  for (const Client& client : clients_) {
    if (client.device != device) continue;
    if (keep != 0) {
      --keep;
    } else {
      shutdown(client.endpoint->socket().get(), SHUT_RDWR);
    }
  }
}

void Roster::Sweep() {
  std::erase_if(clients_, [this](Client& client) {
    if (!client.endpoint->ended() || client.endpoint.use_count() != 1) return false;
    departed_.AddAll(client.report().counters);
    disposer_.Dispose(std::move(client.endpoint));
    return true;
  });
}

size_t Roster::CountOn(size_t device) const {
  return std::ranges::count_if(clients_, [device](const Client& client) {
    return client.device == device && !client.endpoint->ended();
  });
}

HostSample Roster::TakeSample(Time now) {
  HostSample sample = {.interval = now - std::exchange(last_sample_, now)};
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (Client& client : clients_) {
    Report& report = client.report();
    if (report.active_threads.load(std::memory_order_relaxed) == 0) continue;
    const int threads = std::popcount(report.active_threads.exchange(0));
    const Duration most = std::min<Duration>(sample.interval, 10s) * 64 * threads;
    sample.callers += threads;
    sample.cpu_work += Advance(client.cpu_work_ns, report.cpu_work_ns, most);
    sample.offloaded_work += Advance(client.offloaded_work_ns, report.offloaded_work_ns, most);
    CPU_OR(&cores, &cores, &client.cores);
  }
  sample.cores = CPU_COUNT(&cores);
  if (sample.callers != 0) sample.busy_share = usage_.BusyShare(cores, now);
  return sample;
}

std::pair<uint64_t, uint64_t> Roster::Operations() const {
  std::pair<uint64_t, uint64_t> sums;
  const auto add = [&sums](const Counters& counters) {
    sums = {sums.first + counters[kRsa].device(), sums.second + counters[kRsa].cpu()};
  };
  add(departed_);
  for (const Client& client : clients_) add(client.report().counters);
  return sums;
}

void Roster::Describe(Status& status) const {
  status.totals = departed_;
  for (const Client& client : clients_) {
    const Counters counters = client.report().counters;
    status.totals.AddAll(counters);
    if (client.endpoint->ended()) continue;
    status.clients.push_back(
        {client.peer.pid, client.peer.uid, client.name, client.endpoint->key_count(), counters});
  }
  std::ranges::stable_sort(status.clients, {}, &ClientStatus::pid);
}

}  // namespace gpussl
