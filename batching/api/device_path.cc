#include "batching/api/device_path.h"

#include <algorithm>
#include <future>

#include "batching/api/message.h"
#include "batching/system/threads.h"

namespace gpussl::api {
namespace {

constexpr Duration kShortestNap = 20us;
constexpr Duration kLongestNap = 10ms;
// A launch is overdue after the deadline and this many times what it would take alone.
constexpr int kPatience = 64;

}  // namespace

DevicePath::DevicePath(const BulkOpener& open, Duration deadline, CpuPath& cpu, Counters& counters)
    : deadline_(deadline), cpu_(cpu), counters_(counters) {
  const auto opened = std::make_shared<std::promise<void>>();
  std::future<void> outcome = opened->get_future();
  thread_ = StartThread("gpussl-bulk", [this, &open, opened] {
    try {
      device_ = open();
      lanes_.resize(device_->lanes().size());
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

void DevicePath::Take(std::shared_ptr<Job> job) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(job));
  }
  changed_.notify_one();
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
      if (failed_) {
        Divert(CpuReason::kDeviceError);
      } else if (std::ranges::any_of(lanes_, &Lane::overdue)) {
        Divert(CpuReason::kStalled);
      } else {
        worked |= Launch();
      }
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
    if (lane.flight)
      nap = std::min({nap, std::max(lane.due - now, (now - lane.due) / 16), kLongestNap});
  }
  const bool idle = nap == Duration::max() && !has_work();

  std::unique_lock lock(mutex_);
  if (idle) {
    changed_.wait(lock, [this] { return stopping_ || !arrivals_.empty(); });
    if (arrivals_.empty()) return false;
  } else if (!at_once && arrivals_.empty() && nap != Duration::max()) {
    changed_.wait_for(lock, std::max(nap, kShortestNap));
  }
  for (std::shared_ptr<Job>& job : std::exchange(arrivals_, {}))
    cursors_.push_back({std::move(job)});
  return true;
}

bool DevicePath::Launch() {
  const auto busy = [](const Lane& lane) { return lane.flight.has_value(); };
  const auto lane = std::ranges::find_if_not(lanes_, busy);
  if (!has_work() || lane == lanes_.end() ||
      (Clock::now() < next_launch_ && std::ranges::any_of(lanes_, busy))) {
    return false;
  }
  const auto index = static_cast<int>(lane - lanes_.begin());
  Flight& flight = lane->flight.emplace(*device_, index, keys_);
  try {
    const bool full = Fill(flight);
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
    if (!flight.Add(unfinished_.front())) return true;
  }
  for (; !cursors_.empty(); cursors_.pop_front()) {
    Cursor& cursor = cursors_.front();
    for (; cursor.next < cursor.job->payload.count; ++cursor.next) {
      if (IsRsa(cursor.job->payload.messages[cursor.next])) continue;
      Progress progress(cursor.job, cursor.next);
      if (flight.Add(progress)) continue;
      std::ranges::rotate(cursors_, cursors_.begin() + 1);  // The other payloads get a turn.
      return true;
    }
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
  std::vector<Progress> whole = lane.flight->Fail();
  lane.flight.reset();
  lane.overdue = false;
  cpu_.Take(std::move(whole), CpuReason::kDeviceError);
}

// Data on a device that is only stalled waits for it.
void DevicePath::Divert(CpuReason reason) {
  const auto stays = [this](const Job& job) { return !failed_ && !job.on_host(); };
  std::vector<Progress> begun;
  for (Progress& progress : std::exchange(unfinished_, {})) {
    if (stays(progress.job())) {
      unfinished_.push_back(std::move(progress));
    } else {
      begun.push_back(std::move(progress));
    }
  }
  cpu_.Take(std::move(begun), reason);
  for (Cursor& cursor : std::exchange(cursors_, {})) {
    if (stays(*cursor.job)) {
      cursors_.push_back(std::move(cursor));
    } else {
      cpu_.Take(std::move(cursor.job), cursor.next, reason);
    }
  }
}

}  // namespace gpussl::api
