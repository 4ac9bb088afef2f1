#include "batching/fleet/gateway/workshop.h"

#include <algorithm>

#include "batching/common/system/event_log.h"
#include "batching/common/system/threads.h"

namespace gpussl::fleet {
namespace {

// The rest of the link's handles and slots are for the workers, and for keys that jobs still have.
constexpr size_t kMostOpenKeys = kChannelKeys * 3 / 4;
constexpr size_t kMostFlights = kChannelSlots * 3 / 4;
constexpr size_t kFlightsPerWidth = 16;  // The scheduler admits no more.
// Answers come nearly in order, so most looks stop after a run of jobs that have none.
constexpr int kUnansweredRun = 64;
constexpr Duration kFullLookEvery = 500us;
// A key's terms may change between its loading and its use.
constexpr int kMostLoads = 8;
constexpr Duration kWorkersTimeSlice = 1ms;

std::span<uint8_t> RoomIn(std::string& output, const Job& job) {
  output.resize(job.open->key.scheme().longest_output);
  return {reinterpret_cast<uint8_t*>(output.data()), output.size()};
}

// No answer means that the daemon has gone.
WireAnswer RefusalOf(const std::optional<Link::Answer>& answer, const Job& job) {
  if (!answer) return {.result = RemoteResult::kUnavailable, .cause = "its daemon does not answer"};
  const std::string cause(InWords(answer->outcome));
  switch (answer->outcome) {
    case Outcome::kRefused:
      return {.result = RemoteResult::kRefused,
              .cause = job.wanted->who + " is not allowed to use the key \"" +
                       std::string(job.wanted->tag.name()) +
                       "\", or its daemon does not hold it; that daemon's log says which"};
    case Outcome::kBadInput:
      return {.result = RemoteResult::kBadInput, .cause = cause};
    case Outcome::kSignOnly:
      return {.result = RemoteResult::kSignOnly, .cause = cause};
    case Outcome::kKeyLimit:
      return {.result = RemoteResult::kBusy, .cause = "too many keys are in use at once"};
    case Outcome::kBusy:
      return {.result = RemoteResult::kBusy, .cause = cause};
    default:
      return {.cause = answer->cause.empty() ? cause : "its daemon cannot open the key"};
  }
}

bool IsDone(const std::optional<Link::Answer>& answer) {
  return answer && answer->outcome == Outcome::kDone;
}

// Only the daemon can say which scheme a key is of, so it is asked with a stand-in first.
std::optional<Link::Answer> Load(Job& job, const std::shared_ptr<Link>& link, Time deadline) {
  const Wanted& wanted = *job.wanted;
  if (!job.open) {
    OpenKey stand_in(link, Schemes().front());
    std::optional<Link::Answer> answer =
        link->LoadHeldKey(stand_in.key, wanted.tag, deadline, wanted.who);
    if (!IsDone(answer)) return answer;
    if (answer->scheme >= Schemes().size()) return Link::Answer{.outcome = Outcome::kKeyInvalid};
    job.open = std::make_shared<OpenKey>(link, Schemes()[answer->scheme]);
  }
  return link->LoadHeldKey(job.open->key, wanted.tag, deadline, wanted.who);
}

WireAnswer List(const Job& job, Link& link, Duration patience) try {
  auto page = std::make_unique<KeyPage>();
  const std::optional<Link::Answer> answer =
      link.ListForRemoteUser(job.wanted->who, std::string(job.wanted->tag.name()), patience, *page);
  if (!IsDone(answer)) return RefusalOf(answer, job);
  return {.result = RemoteResult::kDone, .page = std::move(page)};
} catch (const std::invalid_argument& error) {
  return {.cause = error.what()};
}

std::optional<CpuReason> WhyCpu(const Job& job, Time now) {
  Key& key = job.open->key;
  Link& link = *job.open->link;
  if (job.wire.variant >= key.scheme().kernel_variants) return CpuReason::kNoKernel;
  if (const auto reason = key.WhyCpuOnly()) return reason;
  if (const auto reason = link.WhyUnavailable(now)) return reason;
  return link.WhyNoKernels(key.scheme(), now, now);
}

AlgorithmCounters& CountersOf(const Job& job) {
  return job.open->link->report().counters[job.open->key.scheme().algorithm];
}

}  // namespace

Workshop::Workshop(const Target& target, int workers, Shard shard)
    : target_(target), shard_(std::move(shard)) {
  connector_.Expect();
  for (int i = 0; i < workers; ++i) {
    StartThread("gpussl-worker", [this] { Work(); }, kWorkersTimeSlice).detach();
  }
}

void Workshop::Tick() {
  connector_.Update(link_ ? 0ms : 2ms);
  if (connector_.link() != link_) {
    link_ = connector_.link();
    places_.clear();
    cache_.clear();
  }
  std::string problem;
  if (!link_) {
    problem = connector_.WhyNoHeldKeys().problem;
    if (connector_.not_admitted()) problem += ", and check that it is a --gateway-socket";
  }
  problem_ = std::move(problem);
  // Each new session takes a moment, which is no news.
  if (link_) last_served_ = Clock::now();
  if (problem_ != logged_problem_ && (link_ || Clock::now() - last_served_ > 1s)) {
    LogEvent("daemon", link_ ? "the daemon answers again" : problem_);
    logged_problem_ = problem_;
  }
}

std::shared_ptr<OpenKey> Workshop::Find(const Wanted& wanted) {
  const auto place = places_.find(wanted.id);
  if (place == places_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, place->second);
  return place->second->second;
}

// Only a key that was granted gets here, so a host cannot push others' out with names of its own.
void Workshop::Remember(const Wanted& wanted, const std::shared_ptr<OpenKey>& open) {
  if (open->link != link_ || places_.contains(wanted.id)) return;
  cache_.emplace_front(wanted.id, open);
  places_.emplace(cache_.front().first, cache_.begin());
  if (cache_.size() <= kMostOpenKeys) return;
  places_.erase(cache_.back().first);
  cache_.pop_back();
}

void Workshop::Add(Jobs& jobs) {
  while (!jobs.empty()) {
    if (jobs.front().open) {
      for_device_.Put(jobs, jobs.begin());
    } else {
      PutToWorkers(jobs, jobs.begin());
    }
  }
}

void Workshop::PutToWorkers(Jobs& from, Jobs::iterator job) {
  for_workers_.Put(from, job);
  work_.notify_one();
}

bool Workshop::Dismiss(Job& job, Time now) const {
  if (job.visitor->IsGone() || !link_) {
    shard_.finish(job, {.result = RemoteResult::kUnavailable, .cause = problem_});
  } else if (now >= job.deadline) {
    shard_.finish(job, {.result = RemoteResult::kLate, .cause = "it waited too long in a queue"});
  } else if (job.loads > kMostLoads) {
    shard_.finish(job, RefusalOf(Link::Answer{.outcome = Outcome::kNotHeld}, job));
  } else {
    return false;
  }
  return true;
}

bool Workshop::Turn(Time now) {
  const bool has_collected = Collect(now);
  return Launch(now) || has_collected;
}

bool Workshop::Collect(Time now) {
  const bool is_full_look = now >= next_full_look_;
  if (is_full_look) next_full_look_ = now + kFullLookEvery;
  bool has_collected = false;
  int run = 0;
  for (auto next = flights_.begin();
       next != flights_.end() && (is_full_look || run < kUnansweredRun);) {
    const auto job = next++;
    Link& link = *job->open->link;
    if (link.IsAnswered(job->ticket) ||
        (now >= job->ticket.next_look && link.IsOver(job->ticket))) {
      Land(job, now);
      has_collected = true;
      run = 0;
    } else {
      ++run;
    }
  }
  return has_collected;
}

void Workshop::Land(Jobs::iterator job, Time now) {
  --job->visitor->tenant->on_device;
  Link& link = *job->open->link;
  std::string output;
  const Link::Answer answer = link.Collect(job->ticket, RoomIn(output, *job));
  link.Learn(job->open->key, answer);
  if (!answer.failure) {
    CountersOf(*job).RecordDevice(answer.batch, now - job->arrived);
    output.resize(answer.size);
    shard_.finish(*job, {.result = RemoteResult::kDone,
                         .output = std::move(output),
                         .batch = std::max(answer.batch, 1U)});
  } else if (IsFinal(answer.outcome)) {
    shard_.finish(*job, RefusalOf(answer, *job));
  } else {
    if (answer.outcome != Outcome::kNotHeld) job->why_cpu = answer.failure;
    return PutToWorkers(flights_, job);
  }
  flights_.erase(job);
}

// No host has the whole device, so another's job goes there at once.
bool Workshop::Launch(Time now) {
  const bool has_device = link_ && !link_->WhyUnavailable(now);
  const size_t room =
      has_device ? std::min(kFlightsPerWidth * link_->board().width, kMostFlights) : SIZE_MAX;
  const auto has_room = [room](const Tenant& tenant) { return tenant.on_device < room - room / 4; };
  bool has_taken = false;
  while (flights_.size() < room && for_device_.Take(flights_, has_room)) {
    has_taken = true;
    const auto job = std::prev(flights_.end());
    if (Dismiss(*job, now)) {
      flights_.erase(job);
      continue;
    }
    if (job->open->link == link_) job->why_cpu = WhyCpu(*job, now);
    if (job->open->link == link_ && !job->why_cpu) {
      const Link::Submission result =
          link_->Submit(job->open->key, job->request(), nullptr, now, /*is_awaited=*/false);
      if (const auto* const ticket = std::get_if<Link::Ticket>(&result)) {
        job->ticket = *ticket;
        ++job->visitor->tenant->on_device;
        continue;
      }
      const CpuReason reason = std::get<CpuReason>(result);
      if (reason != CpuReason::kKeyChanged) job->why_cpu = reason;
    }
    PutToWorkers(flights_, job);
  }
  return has_taken;
}

void Workshop::Work() {
  std::unique_lock lock(shard_.mutex);
  for (;;) {
    Jobs one;
    while (!for_workers_.Take(one, [](const Tenant&) { return true; })) work_.wait(lock);
    ++busy_workers_;
    if (!Dismiss(one.front(), Clock::now())) Do(one, lock);
    --busy_workers_;
    shard_.flush();
  }
}

void Workshop::Do(Jobs& one, std::unique_lock<std::mutex>& lock) {
  Job& job = one.front();
  const std::shared_ptr<Link> link = link_;
  if (job.wire.action == Action::kList) {
    lock.unlock();
    WireAnswer answer = List(job, *link, target_.key_wait);
    lock.lock();
    return shard_.finish(job, std::move(answer));
  }
  if (!job.open || job.open->link != link) job.open = Find(*job.wanted);
  const bool is_new = !job.open;

  lock.unlock();
  const Time start = Clock::now();
  std::optional<Link::Answer> answer = Load(job, link, start + target_.key_wait);
  std::string output;
  const bool is_loaded = IsDone(answer);
  if (is_loaded && job.why_cpu) {
    answer = link->RunOnDaemonsCpu(job.open->key, job.request(), RoomIn(output, job),
                                   start + target_.key_wait);
  }
  lock.lock();

  if (is_new && is_loaded) Remember(*job.wanted, job.open);
  if (!answer) Tick();
  if (answer && answer->outcome == Outcome::kNotHeld) {
    ++job.loads;
    PutToWorkers(one, one.begin());
  } else if (!IsDone(answer)) {
    shard_.finish(job, RefusalOf(answer, job));
  } else if (job.why_cpu) {
    CountersOf(job).RecordCpu(*job.why_cpu);
    output.resize(answer->size);
    shard_.finish(job, {.result = RemoteResult::kDone, .output = std::move(output)});
  } else {
    ++job.loads;
    for_device_.Put(one, one.begin());
    shard_.kick();
  }
}

}  // namespace gpussl::fleet
