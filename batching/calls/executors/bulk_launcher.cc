#include "batching/calls/executors/bulk_launcher.h"

#include <algorithm>

#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

constexpr bulk::Places kStaged = {bulk::Memory::kOrdinary, bulk::Memory::kOrdinary};

}  // namespace

BulkLauncher::BulkLauncher(BulkDevice& device, std::vector<Caller>& answered)
    : device_(device), answered_(answered), flights_(device.streams().size()) {}

// Launches are spaced so that the streams last until the first comes free.
Time BulkLauncher::EarliestLaunch() const {
  if (queue_.empty() || std::ranges::all_of(flights_, [](const Flight& flight) {
        return flight.builder.has_value();
      })) {
    return Time::max();
  }
  return running_ == 0 || queue_.size() >= bulk::kSchedulerCapacity.tasks ? Time() : next_launch_;
}

bool BulkLauncher::Launch(Time now) {
  if (now < EarliestLaunch()) return false;
  const auto flight =
      std::ranges::find_if(flights_, [](const Flight& each) { return !each.builder; });
  const auto stream = static_cast<int>(flight - flights_.begin());
  bulk::LaunchBuilder& builder = flight->builder.emplace(device_.streams()[stream]);

  Duration longest = {};
  while (!queue_.empty() &&
         builder.HasRoomFor({.length = queue_.front().length, .op = bulk::Op::kCtr}, kStaged)) {
    const Pending& request = flight->requests.emplace_back(std::move(queue_.front()));
    queue_.pop_front();
    ++running_;
    bulk::Task task = request.endpoint->ReadBulk(request, builder.AddKey());
    task.key = builder.launch().counts.keys - 1;
    builder.Add(task, kStaged);
    Wipe(&task.chain, sizeof(task.chain));
    longest = std::max(longest, bulk::SerialLatency(task.op, task.length, device_.kib_latency()));
  }
  device_.Start(stream, builder.launch());
  const Time started = Clock::now();
  flight->due = started + longest;
  // Asking the driver takes time, but the estimate may be far too long.
  flight->first_look = started + std::min<Duration>(longest, 1ms);
  next_launch_ = started + (longest + bulk::kLaunchLatency) / std::ssize(flights_);
  return true;
}

void BulkLauncher::Collect(Time now) {
  for (int stream = 0; running_ != 0 && stream < std::ssize(flights_); ++stream) {
    Flight& flight = flights_[stream];
    if (!flight.builder || now < flight.first_look || !device_.IsDone(stream)) continue;
    const auto batch = static_cast<uint32_t>(flight.requests.size());
    for (uint32_t i = 0; i < batch; ++i) {
      Pending& request = flight.requests[i];
      request.endpoint->WriteAnswer(request, Outcome::kDone, batch,
                                    flight.builder->StagedOutputOf(i),
                                    &flight.builder->ResultOf(i).chain);
      answered_.push_back(std::move(request));
    }
    running_ -= batch;
    flight.requests.clear();
    flight.builder.reset();
  }
}

// A stream that the device may still be reading is wiped only when the scheduler stops.
void BulkLauncher::FailAll() {
  const auto fail = [this](auto& requests) {
    for (Pending& request : requests) {
      request.endpoint->WriteAnswer(request, Outcome::kDeviceError);
      answered_.push_back(std::move(request));
    }
    requests.clear();
  };
  for (Flight& flight : flights_) fail(flight.requests);
  fail(queue_);
  running_ = 0;
}

Time BulkLauncher::NextEvent() const {
  if (queued() + running_ == 0) return Time::max();
  Time next = EarliestLaunch();
  for (const Flight& flight : flights_) {
    if (flight.builder) next = std::min(next, flight.due + bulk::kLaunchLatency);
  }
  return next;
}

}  // namespace gpussl
