#include "batching/payloads/queue.h"

#include <algorithm>

#include "batching/common/devices/nearest.h"
#include "batching/payloads/cpu_share.h"
#include "batching/payloads/held_share.h"

namespace gpussl::payloads {
namespace {

constexpr size_t kMostLanes = 64;
constexpr uint64_t kLeastWeightForAll = 16 << 20;  // A lighter payload goes to one device.
constexpr uint64_t kLightestCpuSlice = 128 << 10;
constexpr uint64_t kHeaviestCpuSlice = 512 << 10;

}  // namespace

bool Queue::Work::CpuWillEndWithin(Duration time) const {
  if (taken_by_cpu == 0 || cpu_threads <= 1) return false;
  const double left_over_done =
      static_cast<double>(left.weight) / static_cast<double>(taken_by_cpu);
  return left_over_done * (Clock::now() - cpu_began) < time;
}

uint64_t Queue::Work::CpuSliceWeight() const {
  if (left.family == kHeldFamily)
    return HeldSliceWeight(left.submission->costs[kHeldFamily].messages, cpu_threads);
  // Slices shrink towards the end, so that the threads finish together.
  return std::clamp(left.weight / (4 * cpu_threads), kLightestCpuSlice, kHeaviestCpuSlice);
}

Queue::Queue(size_t cpu_threads, Counters& counters)
    : counters_(counters),
      cpu_("gpussl-cpu", cpu_threads, [this](size_t thread) { ServeCpu(thread); }, all_asleep_) {
  const std::lock_guard lock(mutex_);
  cpu_.Wake(1);
  if (cpu_.awake() == 0) throw std::runtime_error("no thread could be started");
}

void Queue::AddLanes(std::list<LaneGroup> groups, LaneBody body) {
  for (LaneGroup& group : groups) {
    const auto serve = [this, &group, body](size_t number) { body(*this, group, number); };
    group.threads.emplace("gpussl-lane", kMostLanes, serve, all_asleep_);
  }
  const std::lock_guard lock(mutex_);
  groups_.splice(groups_.end(), groups);
}

// Taking work in.

void Queue::Push(Slice all, Division division, CpuReason why_cpu) noexcept try {
  const uint64_t weight = all.weight;
  if (weight == 0) return;
  Works one = {{.left = std::move(all),
                .whole_weight = weight,
                .cpu_threads = division.cpu_threads,
                .why_cpu = why_cpu}};
  Work& work = one.front();
  const std::lock_guard lock(mutex_);
  if (is_halting_) return;
  if (exiting_thread_ && exiting_thread_ != work.left.submission->thread) return;
  works_.splice(works_.end(), one);
  waiting_[work.left.family] += weight;

  if (division.devices) ChooseDevices(work);
  if (work.devices == 0) work.cpu_threads = cpu_.size();
  cpu_.Wake(cpu_.waking() + 1, work.cpu_threads);
  // One lane is enough to begin with. It takes all that has gathered by the time that it comes.
  for (LaneGroup& group : groups_) {
    if (!work.IsFor(group)) continue;
    group.threads->Wake(1, group.backend.streams());
    if (group.threads->awake() == 0) Withhold(work, group, CpuReason::kDeviceError);
  }
} catch (const std::bad_alloc&) {
  // Dropped.
}

void Queue::PutBack(Slice rest) noexcept {
  Push(std::move(rest), {.devices = true, .cpu_threads = 0}, CpuReason::kShared);
}

void Queue::ChooseDevices(Work& work) {
  const Submission& submission = *work.left.submission;
  Nearest nearest;
  std::optional<CpuReason> why_not;
  for (LaneGroup& group : groups_) {
    if (group.family != work.left.family) continue;
    if (group.device != 0 && group.backend.NeedsDevice(submission)) continue;
    if (group.has_failed && group.threads->awake() == 0 && group.backoff.IsDue(Clock::now())) {
      group.wants_probe = true;
      group.threads->Wake(1);
    }
    if (const std::optional<CpuReason> reason = group.WhyNot(submission)) {
      why_not = reason;
      continue;
    }
    work.devices |= 1U << group.device;
    nearest.Consider(group.device, IsOnOneOf(group.near_cores), group.threads->awake(),
                     group.backend.streams());
  }
  const std::optional<size_t> best = nearest.best();
  if (best && work.whole_weight < kLeastWeightForAll) work.devices = 1U << *best;
  if (!best && why_not) work.why_cpu = *why_not;
}

// What one device does not take is left to the others, if there are any.
void Queue::Withhold(Work& work, const LaneGroup& group, CpuReason reason) {
  work.devices &= ~(1U << group.device);
  if (work.devices != 0) return;
  work.cpu_threads = cpu_.size();
  work.why_cpu = reason;
  cpu_.Wake(cpu_.waking() + 1);
}

Slice Queue::Cut(Works::iterator work, uint64_t weight, End end) {
  Slice& left = work->left;
  const Submission& from = *left.submission;
  weight = std::min(weight, left.weight);
  Slice cut = {.submission = left.submission, .family = left.family};
  if (cut.family != kBulkFamily && left.weight == (left.end - left.first) * kKeyWeight) {
    // All that are left weigh the same. Reading them would keep the mutex from the other lanes.
    const size_t count = (weight + kKeyWeight - 1) / kKeyWeight;
    cut.weight = count * kKeyWeight;
    cut.first = end == End::kFront ? left.first : left.end - count;
    cut.end = cut.first + count;
    if (end == End::kFront) left.first = cut.end;
    if (end == End::kBack) left.end = cut.first;
  } else if (end == End::kFront) {
    cut.first = left.first;
    for (; cut.weight < weight; ++left.first) {
      __builtin_prefetch(&from.MessageAt(std::min(left.first + 16, left.end - 1)).operation);
      cut.weight += WeightOf(from.MessageAt(left.first), cut.family);
    }
    cut.end = left.first;
  } else {
    cut.end = left.end;
    for (; cut.weight < weight; --left.end) {
      cut.weight += WeightOf(from.MessageAt(left.end - 1), cut.family);
    }
    cut.first = left.end;
  }
  left.weight -= cut.weight;
  waiting_[cut.family] -= cut.weight;
  if (left.weight == 0) {
    works_.erase(work);
  } else {
    works_.splice(works_.end(), works_, work);  // The other payloads get a turn.
  }
  return cut;
}

// The lanes' side.

Queue::Works::iterator Queue::FindWork(const LaneGroup& group) {
  return std::ranges::find_if(works_, [&](const Work& work) { return work.IsFor(group); });
}

bool Queue::HasWork(LaneGroup& group) {
  const std::lock_guard lock(mutex_);
  return FindWork(group) != works_.end();
}

bool Queue::AwaitWork(LaneGroup& group, size_t lane) {
  std::unique_lock lock(mutex_);
  while (!group.wants_probe && FindWork(group) == works_.end()) {
    if (!group.threads->Sleep(lane, lock)) return false;
  }
  return true;
}

Slice Queue::TakeFront(LaneGroup& group, size_t lane, SliceTaker& taker, Duration latency) {
  const std::lock_guard lock(mutex_);
  group.threads->NoteLooking(lane);
  for (auto work = FindWork(group); work != works_.end(); work = FindWork(group)) {
    if (work->CpuWillEndWithin(latency)) {
      work->devices &= ~(1U << group.device);
      continue;
    }
    const uint64_t left = work->left.weight;
    const uint64_t depth = std::min(left, work->whole_weight - left);
    const uint64_t done = work->whole_weight - left - work->taken_by_cpu;
    const uint64_t wanted =
        taker.WantedWeight(*work->left.submission, {depth, done, waiting_[group.family]});
    const size_t more_lanes = wanted == 0 ? 1 : (left - 1) / wanted;
    group.threads->Wake(more_lanes, group.backend.streams());
    if (wanted == 0) break;
    return Cut(work, wanted, End::kFront);
  }
  return {};
}

void Queue::GiveToCpu(const Pending& message, CpuReason reason) noexcept try {
  const std::lock_guard lock(mutex_);
  if (is_halting_) return;
  fallbacks_.push_back({message, reason});
  cpu_.Wake(fallbacks_.size());
} catch (const std::bad_alloc&) {
  // Dropped.
}

void Queue::Report(LaneGroup& group, Health health, const char* problem) noexcept try {
  const std::lock_guard lock(mutex_);
  if (health != Health::kStalled) group.has_failed = health == Health::kFailed;
  for (Work& work : works_) {
    const std::optional<CpuReason> reason = group.WhyNot(*work.left.submission);
    if (reason && work.IsFor(group)) Withhold(work, group, *reason);
  }
  if (health == Health::kWell || group.problem.empty()) group.problem = problem;
} catch (const std::bad_alloc&) {
  // The counters still show it.
}

std::string Queue::problem() {
  const std::lock_guard lock(mutex_);
  for (const LaneGroup& group : groups_) {
    if (!group.problem.empty()) return group.problem;
  }
  return "";
}

// The CPU's side.

size_t Queue::cpu_backlog() {
  // To look further would change no choice, and would make many small payloads cost their square.
  constexpr size_t kMostLookedAt = 1024;
  const std::lock_guard lock(mutex_);
  if (cpu_.awake() < cpu_.size()) return 0;
  size_t backlog = fallbacks_.size();
  size_t looked_at = 0;
  for (const Work& work : works_) {
    if (++looked_at > kMostLookedAt) break;
    if (work.cpu_threads != 0) ++backlog;
  }
  return backlog;
}

void Queue::ParallelFor(size_t count, const std::function<void(size_t)>& part) {
  Loop loop = {.count = count, .part = part};
  if (count <= 1) {
    loop.RunParts();
    return;
  }
  std::unique_lock lock(mutex_);
  try {
    loops_.push_back(&loop);
    cpu_.Wake(count - 1);
  } catch (const std::bad_alloc&) {
    // This thread does it all.
  }
  lock.unlock();
  loop.RunParts();
  lock.lock();
  std::erase(loops_, &loop);
  helpers_left_.wait(lock, [&] { return loop.helpers == 0; });
}

void Queue::ServeCpu(size_t thread) {
  std::unique_lock lock(mutex_);
  for (;;) {
    cpu_.NoteLooking(thread);
    if (HelpWithLoop(lock) || FinishFallback(lock) || FinishSlice(thread, lock)) continue;
    if (!cpu_.Sleep(thread, lock)) return;
  }
}

bool Queue::HelpWithLoop(std::unique_lock<std::mutex>& lock) {
  if (loops_.empty()) return false;
  Loop& loop = *loops_.front();
  ++loop.helpers;
  const size_t parts_left = loop.count - std::min<size_t>(loop.next, loop.count);
  cpu_.Wake(parts_left / (2 * loop.helpers));
  lock.unlock();
  loop.RunParts();
  lock.lock();
  std::erase(loops_, &loop);
  if (--loop.helpers == 0) helpers_left_.notify_all();
  return true;
}

bool Queue::FinishFallback(std::unique_lock<std::mutex>& lock) {
  if (fallbacks_.empty()) return false;
  // The payload may end with this block, and must do so without the mutex.
  {
    Fallback fallback = std::move(fallbacks_.front());
    fallbacks_.pop_front();
    cpu_.Wake(fallbacks_.size());
    lock.unlock();
    FinishOnCpu(fallback.message.progress, fallback.reason, counters_);
  }
  lock.lock();
  return true;
}

bool Queue::FinishSlice(size_t thread, std::unique_lock<std::mutex>& lock) {
  const auto work =
      std::ranges::find_if(works_, [&](const Work& each) { return thread < each.cpu_threads; });
  if (work == works_.end()) return false;
  const uint64_t left = work->left.weight;
  const uint64_t weight = work->CpuSliceWeight();
  cpu_.Wake((left - 1) / weight, work->cpu_threads);
  if (work->taken_by_cpu == 0) work->cpu_began = Clock::now();
  const CpuReason reason = work->why_cpu;
  // Likewise.
  {
    const Slice slice = Cut(work, weight, End::kBack);
    const bool work_remains = slice.weight != left;
    if (work_remains) work->taken_by_cpu += slice.weight;
    lock.unlock();
    if (slice.family == kHeldFamily) {
      FinishThroughDaemon(slice, counters_);
    } else {
      FinishOnCpu(slice, reason, counters_);
    }
  }
  lock.lock();
  return true;
}

// Ending.

// While there is work, some thread is awake.
void Queue::AwaitAllAsleep(std::unique_lock<std::mutex>& lock) {
  ending_since_ = Clock::now();
  const auto is_asleep = [](const LaneGroup& group) { return group.threads->awake() == 0; };
  all_asleep_.wait(lock,
                   [&] { return cpu_.awake() == 0 && std::ranges::all_of(groups_, is_asleep); });
}

void Queue::Close() {
  std::unique_lock lock(mutex_);
  AwaitAllAsleep(lock);
  cpu_.Stop(lock);
  for (LaneGroup& group : groups_) group.threads->Stop(lock);
}

void Queue::Halt() {
  std::unique_lock lock(mutex_);
  exiting_thread_ = std::this_thread::get_id();
  is_halting_ = true;
  works_.clear();
  waiting_ = {};
  fallbacks_.clear();
  AwaitAllAsleep(lock);
  is_halting_ = false;
}

}  // namespace gpussl::payloads
