#include "batching/payloads/device_path.h"

#include <algorithm>
#include <future>

#include "batching/common/devices/open.h"
#include "batching/common/system/threads.h"
#include "batching/payloads/message.h"

namespace gpussl::api {
namespace {

constexpr Duration kShortestNap = 20us;
constexpr Duration kLongestNap = 10ms;
// A launch is overdue after the deadline and this many times what it would take alone.
constexpr int kPatience = 256;

// A copy engine pauses between copies, so they should be long. But nothing overlaps a payload's
// first and last, so those should be short.
constexpr uint64_t kLightestSlice = 8 << 20;
constexpr uint64_t kHeaviestSlice = 32 << 20;
constexpr uint64_t kSlicesInDepth = 6;

}  // namespace

DevicePath::DevicePath(const BulkOpener& open, const Placement& placement, Duration deadline,
                       CpuPath& cpu, Counters& counters)
    : deadline_(deadline), cpu_(cpu), counters_(counters) {
  const auto opened = std::make_shared<std::promise<void>>();
  std::future<void> outcome = opened->get_future();
  thread_ = StartThread("gpussl-bulk", [this, &open, &placement, opened] {
    try {
      near_cores_ = MoveNear(placement.number, placement.cores);
      device_ = open(placement.number);
      for (const bulk::StreamMemory& lane : device_->streams()) {
        lanes_.emplace_back().messages.resize(lane.tasks.size());
      }
    } catch (...) {
      return opened->set_exception(std::current_exception());
    }
    opened->set_value();
    Serve();
  });
  try {
    outcome.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

DevicePath::~DevicePath() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void DevicePath::Take(std::shared_ptr<Work> work, bool on_host) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back({std::move(work), {}, on_host});
  }
  changed_.notify_one();
}

bool DevicePath::IsUsable() {
  if (!failed_) return !stalled_;
  const std::lock_guard lock(mutex_);
  if (backoff_.IsDue(Clock::now())) {
    wants_probe_ = true;
    changed_.notify_one();
  }
  return false;
}

std::string DevicePath::problem() {
  const std::lock_guard lock(mutex_);
  return problem_;
}

void DevicePath::Serve() {
  for (bool worked = false;;) {
    try {
      if (!AwaitWork(std::exchange(worked, false))) return;
      for (int lane = 0; lane < std::ssize(lanes_); ++lane) worked |= Collect(lane);
      stalled_ = std::ranges::any_of(lanes_, &Lane::overdue);
      if (failed_ || stalled_) Divert(failed_ ? CpuReason::kDeviceError : CpuReason::kStalled);
      if (!stalled_) worked |= Launch();
      busy_lanes_ =
          std::ranges::count_if(lanes_, [](Lane& lane) { return lane.flight.has_value(); });
    } catch (const std::bad_alloc&) {
      // Messages that were dropped keep the status that they started with.
    }
  }
}

bool DevicePath::AwaitWork(bool at_once) {
  const Time now = Clock::now();
  Duration nap = has_work() && next_launch_ > now ? next_launch_ - now : Duration::max();
  for (const Lane& lane : lanes_) {
    // The later a launch is, the less a prompt look gains.
    if (lane.flight) {
      nap = std::min({nap, std::max(lane.due - now, (now - lane.due) / 16), kLongestNap});
    }
  }
  const bool idle = nap == Duration::max() && !has_work();

  std::unique_lock lock(mutex_);
  if (idle) {
    changed_.wait(lock, [this] { return stopping_ || wants_probe_ || !arrivals_.empty(); });
    if (stopping_ && arrivals_.empty()) return false;
  } else if (!at_once && arrivals_.empty() && nap != Duration::max()) {
    changed_.wait_for(lock, std::max(nap, kShortestNap));
  }
  probing_ = std::exchange(wants_probe_, false) && idle;
  for (Cursor& cursor : std::exchange(arrivals_, {})) cursors_.push_back(std::move(cursor));
  return true;
}

bool DevicePath::Launch() {
  const auto busy = [](const Lane& lane) { return lane.flight.has_value(); };
  const auto lane = std::ranges::find_if_not(lanes_, busy);
  if (!(failed_ ? probing_ : has_work()) || lane == lanes_.end() ||
      (Clock::now() < next_launch_ && std::ranges::any_of(lanes_, busy))) {
    return false;
  }
  const auto index = static_cast<int>(lane - lanes_.begin());
  Flight& flight = lane->flight.emplace(*device_, index, keys_, lane->messages);
  lane->is_probe = failed_;
  try {
    if (lane->is_probe) flight.AddProbe();
    const bool full = !lane->is_probe && Fill(flight);
    if (flight.launch().counts.tasks == 0) {
      lane->flight.reset();
      return true;
    }
    device_->Start(index, flight.launch());
    lane->started = Clock::now();
    lane->due = lane->started + flight.expected();
    // Small launches are spaced so that the lanes last, and later payloads share one.
    next_launch_ = full ? Time() : lane->started + flight.expected() / std::ssize(lanes_);
    launches_.Add();
    key_schedules_.Add(flight.launch().counts.keys);
  } catch (const std::exception& error) {
    Fail(index, error);
  }
  return true;
}

bool DevicePath::Fill(Flight& flight) {
  for (; !unfinished_.empty(); unfinished_.pop_front()) {
    if (flight.is_heavy_enough() ||
        !flight.Add(unfinished_.front().job, unfinished_.front().progress)) {
      return true;
    }
  }
  while (!cursors_.empty()) {
    Slice& slice = cursors_.front().taken;
    if (slice.first == slice.end) {
      Work& work = *cursors_.front().work;
      slice = work.TakeFront(
          std::clamp(work.Depth() / kSlicesInDepth, kLightestSlice, kHeaviestSlice), last_flight_);
    }
    if (!slice.job) {
      cursors_.pop_front();
      continue;
    }
    for (; slice.first < slice.end; ++slice.first) {
      if (IsRsa(slice.job->payload.messages[slice.first])) continue;
      if (!flight.Add(slice.job, Progress(*slice.job, slice.first))) break;
    }
    const bool full = slice.first != slice.end || flight.is_heavy_enough();
    if (slice.first == slice.end) slice = {};
    if (!full) continue;
    std::ranges::rotate(cursors_, cursors_.begin() + 1);  // The other payloads get a turn.
    return true;
  }
  return false;
}

bool DevicePath::Collect(int index) {
  Lane& lane = lanes_[index];
  const Time now = Clock::now();
  if (!lane.flight || now < lane.started + (lane.due - lane.started) / 2) return false;
  try {
    if (device_->IsDone(index)) {
      lane.flight->Land(counters_, unfinished_);
      lane.flight.reset();
      lane.overdue = false;
      last_flight_ = now - lane.started;
      if (lane.is_probe) {
        const std::lock_guard lock(mutex_);
        problem_.clear();
        failed_ = false;
      }
      return true;
    }
  } catch (const std::exception& error) {
    Fail(index, error);
    return true;
  }
  if (!lane.overdue && now > lane.started + deadline_ + kPatience * (lane.due - lane.started)) {
    lane.overdue = true;
    cpu_.Take(lane.flight->Withdraw(), CpuReason::kDeadline);
  }
  return false;
}

void DevicePath::Fail(int index, const std::exception& error) {
  failed_ = true;
  {
    const std::lock_guard lock(mutex_);
    if (problem_.empty()) problem_ = error.what();
  }
  Lane& lane = lanes_[index];
  std::vector<Pending> whole = lane.flight->Fail();
  lane.flight.reset();
  lane.overdue = false;
  cpu_.Take(std::move(whole), CpuReason::kDeviceError);
}

// Data on a device that is only stalled waits for it. What this device has not taken is left to the
// others, if there are any.
void DevicePath::Divert(CpuReason reason) {
  std::vector<Pending> begun;
  for (Pending& pending : std::exchange(unfinished_, {})) {
    if (!failed_ && !pending.job->on_host()) {
      unfinished_.push_back(std::move(pending));
    } else {
      begun.push_back(std::move(pending));
    }
  }
  cpu_.Take(std::move(begun), reason);
  for (Cursor& cursor : std::exchange(cursors_, {})) {
    if (!failed_ && !cursor.on_host) {
      cursors_.push_back(std::move(cursor));
      continue;
    }
    if (cursor.taken.job) cpu_.Take(Work::Of(std::move(cursor.taken), Kind::kBulk), reason);
    if (cursor.work->Abandon()) cpu_.Take(cursor.work, reason);
  }
}

}  // namespace gpussl::api
