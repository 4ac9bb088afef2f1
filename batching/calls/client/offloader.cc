#include "batching/calls/client/offloader.h"

#include "batching/calls/client/process.h"
#include "batching/common/system/guest.h"

namespace gpussl {
namespace {

constexpr Duration kMaintainEvery = 100ms;
constexpr Duration kWelcomePollEvery = 5ms;
// Each refusal costs the daemon a look at the user database.
constexpr Duration kAskAgainEvery = 1s;
constexpr Duration kWelcomePatience = 2s;
constexpr Duration kBetweenConnections = 5ms;

Offloader::DeviceReport ReportOf(const char* via, const Board& board) {
  const DeviceState state = board.state;
  const bool started = state != DeviceState::kStarting;
  const bool broken = state == DeviceState::kUnavailable || state == DeviceState::kFailed;
  return {via, started ? TextOf(board.name) : "", NameOf(state),
          broken ? TextOf(board.problem) : "", started ? TextOf(board.tuning_source) : ""};
}

}  // namespace

Offloader::Offloader(Target target, Process& process)
    : target_(std::move(target)), process_(process), connector_(target_) {}

std::shared_ptr<const Links> Offloader::CurrentLinks() {
  Replica& replica = replicas_[ThreadShard()];
  const std::lock_guard lock(replica.mutex);
  return replica.links;
}

std::shared_ptr<const Links> Offloader::LinksFor(Offload mode, Time now) {
  process_.NoteCaller();
  if (mode == Offload::kAlways && !settled_for_always_) {
    const std::lock_guard lock(mutex_);
    if (!settled_for_always_) Maintain(mode, now);
    settled_for_always_ = true;
  } else if (now >= next_maintenance_.load(std::memory_order_relaxed)) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) Maintain(mode, now);
  }
  return CurrentLinks();
}

// Whatever fails here is tried again at a later visit.
void Offloader::Maintain(Offload mode, Time now) {
  const bool always = mode == Offload::kAlways;
  router_.set_cores(CountProcessCores());
  try {
    connector_.Update(always ? kWelcomePatience : 0s);
    const bool no_daemon = !connector_.link() && !connector_.why_absent();
    if (no_daemon && !stopped_ && (always || meter_.IsWorthADevice(now))) MaintainEmbedded(now);
  } catch (const std::exception& error) {
    embedded_problem_ = error.what();
    links_.why_no_embedded = CpuReason::kNoDevice;
  }
  PublishDaemon();
  if (links_.daemon && ProcessQuota()) {
    links_.daemon->report().process_cpu_ns = Count(ProcessCpuTime().count());
  }
  next_maintenance_ = now + (connector_.awaits_welcome() ? kWelcomePollEvery
                             : connector_.not_admitted() ? kAskAgainEvery
                                                         : kMaintainEvery);
}

std::shared_ptr<const Links> Offloader::LinksWithDaemon(Duration patience, HeldReply& why_not) {
  const auto has_daemon = [](const Links* links) {
    return links != nullptr && links->daemon && !links->daemon->is_known_lost();
  };
  if (std::shared_ptr<const Links> links = CurrentLinks(); has_daemon(links.get())) return links;

  const std::lock_guard lock(mutex_);
  connector_.Expect();
  if (links_.daemon || connector_.awaits_welcome() || Clock::now() >= next_connection_) {
    connector_.Update(patience);
    next_connection_ = Clock::now() + kBetweenConnections;
  }
  PublishDaemon();
  if (links_.daemon) return CurrentLinks();
  why_not = connector_.WhyNoHeldKeys();
  return nullptr;
}

void Offloader::CountOnCpu(Algorithm algorithm, CpuReason reason) {
  const Guest guest;  // This may be the last use of a link, which closes its descriptors.
  process_.Record(CurrentLinks().get(),
                  [&](Counters& counters) { counters[algorithm].RecordCpu(reason); });
}

void Offloader::PublishDaemon() {
  links_.daemon = connector_.link();
  links_.why_no_daemon =
      connector_.not_admitted() ? CpuReason::kNotAdmitted : connector_.why_absent();
  if (links_ != published_) Publish();
}

void Offloader::MaintainEmbedded(Time now) {
  if (stations_.empty() && !process_.ClaimEmbeddedDevice()) {
    links_.why_no_embedded = CpuReason::kForked;
    return;
  }
  for (size_t i = 0; i < target_.hardware.devices.size(); ++i) {
    if (i == stations_.size()) {
      stations_.emplace_back(Process::OpenEmbeddedDevice, target_.hardware.At(i),
                             &process_.callers());
    }
    stations_[i].Revive(now);
    if (i == links_.embedded.size()) {
      links_.embedded.push_back(LinkTo(i));
    } else if (&links_.embedded[i]->board() != &stations_[i].scheduler().board()) {
      links_.embedded[i] = LinkTo(i);
    }
  }
}

std::shared_ptr<Link> Offloader::LinkTo(size_t station) const {
  Scheduler& scheduler = stations_[station].scheduler();
  auto session = std::make_shared<Session>();
  Channel& channel = *session->channel();
  const Link::Ends ends = {.board = scheduler.board(),
                           .channel = channel,
                           .report = ReportIn(channel),
                           .owner = std::make_shared<std::array<std::shared_ptr<void>, 2>>(
                               std::array<std::shared_ptr<void>, 2>{session, scheduler.shared()})};
  auto link = Link::Make(ends, target_);
  scheduler.Attach(session);
  return link;
}

void Offloader::Publish() {
  for (Replica& replica : replicas_) {
    std::shared_ptr<const Links> copy = std::make_shared<Links>(links_);
    const std::lock_guard lock(replica.mutex);
    replica.links.swap(copy);
  }
  if (links_.daemon) process_.HandUnreportedTo(links_.daemon->report().counters);
  published_ = links_;
}

void Offloader::Forget(const Key& key) {
  const Guest guest;
  const std::shared_ptr<const Links> links = CurrentLinks();
  if (!links) return;
  if (links->daemon) links->daemon->Forget(key);
  for (const std::shared_ptr<Link>& link : links->embedded) link->Forget(key);
}

void Offloader::SettleTallies() {
  const Guest guest;  // This may be the last use of a link, which closes its descriptors.
  const std::shared_ptr<const Links> links = CurrentLinks();
  tallies_.Drain([&](Algorithm algorithm, size_t reason, uint64_t count) {
    process_.Record(links.get(),
                    [&](Counters& counters) { counters[algorithm].reasons[reason].Add(count); });
  });
}

std::vector<Offloader::DeviceReport> Offloader::Devices() {
  const std::lock_guard lock(mutex_);
  std::vector<DeviceReport> reports;
  const char* const unavailable = NameOf(DeviceState::kUnavailable);
  if (links_.daemon) {
    reports.push_back(ReportOf("daemon", links_.daemon->board()));
  } else if (!connector_.problem().empty()) {
    reports.push_back({"daemon", "", unavailable, connector_.problem()});
  } else if (connector_.why_absent()) {
    reports.push_back({"daemon", "", unavailable, "the daemon does not answer"});
  }
  for (const auto& link : links_.embedded) reports.push_back(ReportOf("embedded", link->board()));
  if (links_.embedded.empty() && !embedded_problem_.empty()) {
    reports.push_back({"embedded", "", unavailable, embedded_problem_});
  }
  return reports;
}

void Offloader::WakeEmbedded() {
  const std::lock_guard lock(mutex_);
  for (const Station& station : stations_) station.scheduler().shared()->Wake();
}

void Offloader::StopEmbedded() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  for (const Station& station : stations_) station.scheduler().Stop();
}

}  // namespace gpussl
