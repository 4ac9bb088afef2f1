#include "batching/fleet/gateway/roll.h"

#include <ctime>

#include "batching/common/system/event_log.h"
#include "batching/common/system/text.h"

namespace gpussl::fleet {
namespace {

constexpr Duration kMemoryOfAHost = 1h;  // In the status, after its last stream.
constexpr size_t kLongestChain = 64 << 10;

Judgement JudgeHost(const Identity& identity, const std::string& chain) {
  if (chain.size() > kLongestChain) return {.problem = "its chain of certificates is too long"};
  return identity.Judge(chain, Role::kRelay);
}

}  // namespace

void Host::Note(const WireAnswer& answer) {
  if (answer.is_counted()) results_[static_cast<size_t>(answer.result)].Add();
  if (answer.result == RemoteResult::kDone) return;
  const std::lock_guard lock(mutex_);
  last_failure_ = answer.cause;
}

void Host::NoteArrival(const std::string& peer, int64_t expires) {
  const std::lock_guard lock(mutex_);
  address_ = peer;
  expires_ = expires;
}

void Host::Describe(FleetPeer& peer) const {
  SetText(peer.name, name_);
  peer.connections = streams;
  peer.round_trip_us = round_trip_us;
  peer.in_flight = in_flight;
  for (size_t i = 0; i < results_.size(); ++i) peer.results[i] = results_[i].get();
  const std::lock_guard lock(mutex_);
  SetText(peer.address, address_);
  SetText(peer.last_failure, last_failure_);
  peer.expires = expires_;
}

Pass::Pass(std::shared_ptr<Host> its_host, std::shared_ptr<Connection> its_connection)
    : host(std::move(its_host)), connection(std::move(its_connection)) {
  ++host->streams;
  ++connection->streams;
}

Pass::~Pass() {
  --host->streams;
  --connection->streams;
}

// One that is only revoked may open a stream, and is told so there.
bool Roll::Vet(const std::string& chain) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Identity> identity = identity_;
  lock.unlock();
  const Judgement judgement = JudgeHost(*identity, chain);
  if (!judgement.is_authentic) NoteRefused(judgement.name, judgement.problem);
  return judgement.is_authentic;
}

std::variant<std::shared_ptr<Pass>, Refusal> Roll::Admit(
    const std::string& chain, const std::string& peer,
    const std::shared_ptr<Connection>& connection) {
  if (!connection || connection->is_refused) {
    return Refusal{Ending::kUnauthenticated, "this connection has been refused"};
  }
  std::unique_lock lock(mutex_);
  const Judgement judgement = JudgeHost(*identity_, chain);
  const auto refuse = [&](Ending ending, const std::string& why) {
    lock.unlock();
    connection->is_refused = true;
    NoteRefused(judgement.name + " at " + peer.substr(0, peer.rfind(':')), why);
    return Refusal{ending, "the gateway refuses the host " + judgement.name + ": " + why};
  };
  if (!judgement.problem.empty()) return refuse(Ending::kUnauthenticated, judgement.problem);

  const std::string name = Fold(judgement.name);
  Entry& entry = hosts_[name];
  if (!entry.host) entry.host = std::make_shared<Host>(name);
  entry.last_seen = Clock::now();
  if (entry.host->streams >= kMostStreamsForOneHost) {
    return refuse(Ending::kExhausted,
                  "it has " + std::to_string(kMostStreamsForOneHost) + " streams already");
  }
  auto pass = std::make_shared<Pass>(entry.host, connection);
  pass->chain = chain;
  pass->expires = judgement.expires;
  passes_.push_back(pass);
  entry.host->NoteArrival(peer, judgement.expires);
  return pass;
}

void Roll::NoteRefused(const std::string& who, const std::string& why) {
  LogEvent("turned away", "turned away " + who + ": " + why);
  const std::lock_guard lock(mutex_);
  ++turned_away_;
  last_refusal_ = who + ": " + why;
}

bool Roll::Obey(std::shared_ptr<const Identity> identity) {
  std::unique_lock lock(mutex_);
  identity_ = std::move(identity);
  lock.unlock();
  return Review(/*all=*/true);
}

bool Roll::Tick(Time now) {
  std::unique_lock lock(mutex_);
  const bool is_crowded = hosts_.size() > kMostReportedHosts;
  for (auto each = hosts_.begin(); each != hosts_.end();) {
    Entry& entry = each->second;
    const bool is_gone = entry.host->streams == 0;
    if (!is_gone) entry.last_seen = now;
    const bool is_forgotten = is_gone && (is_crowded || now - entry.last_seen > kMemoryOfAHost);
    each = is_forgotten ? hosts_.erase(each) : std::next(each);
  }
  lock.unlock();
  return Review(/*all=*/false);
}

// Thousands of signatures take a while to check, and others must be admitted meanwhile.
bool Roll::Review(bool all) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Identity> identity = identity_;
  const int64_t now = std::time(nullptr);
  std::vector<std::shared_ptr<Pass>> doubtful;
  std::erase_if(passes_, [&](const std::weak_ptr<Pass>& each) {
    const std::shared_ptr<Pass> pass = each.lock();
    if (!pass || pass->is_void) return true;
    if (all || now >= pass->expires) doubtful.push_back(pass);
    return false;
  });
  lock.unlock();

  bool is_any_void = false;
  for (const std::shared_ptr<Pass>& pass : doubtful) {
    const Judgement judgement = identity->Judge(pass->chain, Role::kRelay);
    pass->expires = judgement.expires;
    if (judgement.problem.empty()) continue;
    pass->why_void = "the gateway refuses the host " + judgement.name + ": " + judgement.problem;
    pass->is_void = pass->connection->is_refused = is_any_void = true;
    NoteRefused(judgement.name, judgement.problem);
  }
  return is_any_void;
}

void Roll::Describe(FleetSide& side) const {
  const std::lock_guard lock(mutex_);
  side.end.turned_away = turned_away_;
  SetText(side.end.last_failure, last_refusal_);
  for (const auto& [name, entry] : hosts_) entry.host->Describe(side.peers.emplace_back());
}

}  // namespace gpussl::fleet
