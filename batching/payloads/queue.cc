#include "batching/payloads/queue.h"

#include <algorithm>

#include "batching/common/devices/nearest.h"

namespace gpussl::payloads {
namespace {

constexpr size_t kMostLanes = 64;
constexpr uint64_t kLeastWeightForAll = 16 << 20;  // A lighter payload goes to one device.

}  // namespace

Queue::Queue(size_t cpu_threads, Counters& counters)
    : counters_(counters),
      cpu_(
          "gpussl-cpu", cpu_threads, [this](size_t seat) { ServeCpu(seat); }, at_rest_) {
  const std::lock_guard lock(mutex_);
  cpu_.Call(1);
  if (cpu_.awake() == 0) throw std::runtime_error("no thread could be started");
}

void Queue::AddTeam(Backend& backend, Family family, size_t device, const cpu_set_t& near_cores,
                    Duration deadline) {
  std::list<Team> one;
  Team& team = one.emplace_back(backend, family, device, near_cores, deadline);
  team.crew.emplace("gpussl-lane", kMostLanes,
                    std::bind_front(&Queue::ServeLane, this, std::ref(team)), at_rest_);
  const std::lock_guard lock(mutex_);
  teams_.splice(teams_.end(), one);
}

void Queue::Push(Slice all, Division division, CpuReason why_cpu) noexcept try {
  const uint64_t weight = all.weight;
  if (weight == 0) return;
  Works one = {{std::move(all), weight, 0, division.cpu_threads, why_cpu}};
  Work& work = one.front();
  const Submission& submission = *work.left.submission;
  const std::lock_guard lock(mutex_);
  if (halting_ || (exiting_thread_ && exiting_thread_ != submission.thread)) return;
  works_.splice(works_.end(), one);

  Nearest nearest;
  std::optional<CpuReason> why_not;
  for (Team& team : teams_) {
    if (!division.devices || team.family != work.left.family) continue;
    if (team.device != 0 && team.backend.NeedsDevice(submission)) continue;
    if (team.failed && team.crew->awake() == 0 && team.backoff.IsDue(Clock::now())) {
      team.wants_probe = true;
      team.crew->Call(1);
    }
    if (const std::optional<CpuReason> reason = team.WhyNot(submission)) {
      why_not = reason;
      continue;
    }
    work.devices |= 1U << team.device;
    nearest.Consider(team.device, IsOnOneOf(team.near_cores), team.crew->awake(),
                     team.backend.streams());
  }
  if (const auto best = nearest.best(); best && weight < kLeastWeightForAll) {
    work.devices = 1U << *best;
  }
  if (work.devices == 0) work.cpu_threads = cpu_.size();
  if (work.devices == 0 && why_not) work.why_cpu = *why_not;
  cpu_.Call(cpu_.coming() + 1, work.cpu_threads);
  // One lane is enough to begin with. It takes all that has gathered by the time that it comes.
  for (Team& team : teams_) {
    if (!work.IsFor(team)) continue;
    team.crew->Call(1, team.backend.streams());
    if (team.crew->awake() == 0) Withhold(work, team, CpuReason::kDeviceError);
  }
} catch (const std::bad_alloc&) {
  // Dropped.
}

// What one device does not take is left to the others, if there are any.
void Queue::Withhold(Work& work, const Team& team, CpuReason reason) {
  work.devices &= ~(1U << team.device);
  if (work.devices != 0) return;
  work.cpu_threads = cpu_.size();
  work.why_cpu = reason;
  cpu_.Call(cpu_.coming() + 1);
}

Queue::Works::iterator Queue::FindWork(const Team& team) {
  return std::ranges::find_if(works_, [&](const Work& work) { return work.IsFor(team); });
}

Slice Queue::Cut(Works::iterator work, uint64_t weight, bool from_front) {
  Slice& left = work->left;
  Slice cut = {left.submission, left.family, left.first, left.end};
  while (cut.weight < std::min(weight, left.weight)) {
    const size_t index = from_front ? left.first++ : --left.end;
    const gpussl_message* const messages = cut.submission->payload.messages;
    if (from_front) __builtin_prefetch(&messages[std::min(index + 16, left.end - 1)].operation);
    cut.weight += WeightOf(messages[index], cut.family);
  }
  (from_front ? cut.end : cut.first) = from_front ? left.first : left.end;
  left.weight -= cut.weight;
  if (left.weight == 0) {
    works_.erase(work);
  } else {
    works_.splice(works_.end(), works_, work);  // The other payloads get a turn.
  }
  return cut;
}

bool Queue::HasWork(Team& team) {
  const std::lock_guard lock(mutex_);
  return FindWork(team) != works_.end();
}

bool Queue::Await(Team& team, size_t seat) {
  std::unique_lock lock(mutex_);
  while (!team.wants_probe && FindWork(team) == works_.end()) {
    if (!team.crew->Rest(seat, lock)) return false;
  }
  return true;
}

Slice Queue::TakeFront(Team& team, size_t seat, const Stream& stream, Duration latency) {
  const std::lock_guard lock(mutex_);
  team.crew->Arrive(seat);
  for (auto work = FindWork(team); work != works_.end(); work = FindWork(team)) {
    const uint64_t left = work->left.weight;
    if (work->taken_by_cpu != 0 && work->cpu_threads > 1 &&
        static_cast<double>(left) / static_cast<double>(work->taken_by_cpu) *
                (Clock::now() - work->cpu_began) <
            latency) {
      work->devices &= ~(1U << team.device);
      continue;
    }
    const uint64_t appetite =
        stream.Appetite(*work->left.submission, std::min(left, work->weight - left));
    team.crew->Call(appetite == 0 ? 1 : (left - 1) / appetite, team.backend.streams());
    return appetite == 0 ? Slice() : Cut(work, appetite, /*from_front=*/true);
  }
  return {};
}

void Queue::GiveToCpu(const Pending& message, CpuReason reason) noexcept try {
  const std::lock_guard lock(mutex_);
  if (halting_) return;
  strays_.push_back({message, reason});
  cpu_.Call(strays_.size());
} catch (const std::bad_alloc&) {
  // Dropped.
}

void Queue::Report(Team& team, Health health, const char* problem) noexcept try {
  const std::lock_guard lock(mutex_);
  if (health != Health::kStalled) team.failed = health == Health::kFailed;
  for (Work& work : works_) {
    const std::optional<CpuReason> reason = team.WhyNot(*work.left.submission);
    if (reason && work.IsFor(team)) Withhold(work, team, *reason);
  }
  if (health == Health::kWell || team.problem.empty()) team.problem = problem;
} catch (const std::bad_alloc&) {
  // The counters still show it.
}

size_t Queue::cpu_backlog() {
  const std::lock_guard lock(mutex_);
  if (cpu_.awake() < cpu_.size()) return 0;
  // To look further would change no choice, and would make many small payloads cost their square.
  constexpr size_t kMostLookedAt = 1024;
  size_t backlog = strays_.size(), looked_at = 0;
  for (const Work& work : works_) {
    if (++looked_at > kMostLookedAt) break;
    if (work.cpu_threads != 0) ++backlog;
  }
  return backlog;
}

std::string Queue::problem() {
  const std::lock_guard lock(mutex_);
  const auto team = std::ranges::find_if_not(teams_, &std::string::empty, &Team::problem);
  return team != teams_.end() ? team->problem : "";
}

// While there is work, some thread is awake.
void Queue::AwaitRest(std::unique_lock<std::mutex>& lock) {
  ending_since_ = Clock::now();
  at_rest_.wait(lock, [this] {
    return cpu_.awake() == 0 &&
           std::ranges::all_of(teams_, [](const Team& team) { return team.crew->awake() == 0; });
  });
}

void Queue::Close() {
  std::unique_lock lock(mutex_);
  AwaitRest(lock);
  cpu_.Dismiss(lock);
  for (Team& team : teams_) team.crew->Dismiss(lock);
}

void Queue::Halt() {
  std::unique_lock lock(mutex_);
  exiting_thread_ = std::this_thread::get_id();
  halting_ = true;
  works_.clear();
  strays_.clear();
  AwaitRest(lock);
  halting_ = false;
}

}  // namespace gpussl::payloads
