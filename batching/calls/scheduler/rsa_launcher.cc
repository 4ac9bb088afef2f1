#include "batching/calls/scheduler/rsa_launcher.h"

#include <algorithm>

#include "batching/common/system/prefetch.h"
#include "batching/schemes/latency_estimate.h"
#include "cuda/device/launch_time.h"
#include "cuda/device/plans.h"

namespace gpussl {
namespace {

constexpr Duration kHealthCheckEvery = 5ms;
constexpr uint32_t kTasksAhead = 1;  // Beyond the next, whose lines are on their way.

}  // namespace

RsaLauncher::RsaLauncher(RsaDevice& device, Board& board, KeyStore& keys,
                         AlgorithmCounters& counters, std::vector<Pending>& answered)
    : device_(device),
      info_(device.info()),
      board_(board),
      keys_(keys),
      counters_(counters),
      answered_(answered),
      flights_(info_.streams) {
  for (int stream = info_.streams - 1; stream >= 0; --stream) free_streams_.push_back(stream);
  for (int size = 0; size < rsa::kSizes; ++size) {
    std::ranges::copy(info_.latency[size], latency_[size]);
  }
}

void RsaLauncher::Queue(Pending request) {
  queues_[keys_.SizeOf(request.key.value())].push_back(std::move(request));
  ++queued_;
}

void RsaLauncher::Refuse(Pending request, Outcome outcome) {
  Answer(std::move(request), outcome, 0, {});
}

// Once a quarter of the streams are busy, launches are spaced so that the rest last until the first
// comes free. Otherwise a burst would take them all, and then wait for a whole kernel.
Time RsaLauncher::EarliestLaunch() const {
  const bool full_batch = queued_ >= static_cast<size_t>(info_.max_batch);
  if (full_batch || 4 * busy_streams_.size() < flights_.size() + 4) return last_launch_;
  return last_launch_ + 2 * typical_flight_ / info_.streams;
}

bool RsaLauncher::Launch(Time now) {
  if (queued_ == 0 || free_streams_.empty() || now < EarliestLaunch()) return false;
  const auto oldest = std::ranges::min_element(queues_, {}, [](const std::deque<Pending>& queue) {
    return queue.empty() ? Time::max() : queue.front().arrived;
  });
  const auto size = static_cast<int>(oldest - queues_.begin());
  rsa::Launch launch = {
      .size = size,
      .plan =
          PlanForCalls(info_, size, running_ + queued_, board_.tuning.rsa[size].throughput_from),
      .count = static_cast<int>(std::min<size_t>(oldest->size(), info_.max_batch))};

  const int stream = free_streams_.back();
  free_streams_.pop_back();
  busy_streams_.push_back(stream);
  Flight& flight = flights_[stream];
  flight.size = launch.size;
  uint32_t limbs = 0;
  for (rsa::Task& task : device_.tasks(stream).first(launch.count)) {
    const Pending& request = flight.requests.emplace_back(std::move(oldest->front()));
    oldest->pop_front();
    --queued_;
    ++running_;
    Fill(task, request, launch.size);
    limbs = std::max(limbs, keys_.ExponentLimbsOf(task.key));
  }
  launch.exponent_limbs = static_cast<int>(limbs);
  device_.Start(stream, launch);

  flight.started = last_launch_ = now;
  flight.plan = launch.plan;
  flight.limbs = limbs;
  flight.due = now + LaunchTime(info_, launch, latency_[size][static_cast<int>(launch.plan)]);
  flight.next_health_check = flight.due + kHealthCheckEvery;
  return true;
}

void RsaLauncher::Fill(rsa::Task& task, const Pending& request, int size) {
  task.verdict = rsa::kPending;
  task.key = request.key.value();
  request.endpoint->ReadInput(request, BytesOf(task.input, size));
  blinding_.Draw(std::span(task.blinding).first(rsa::PrimeLimbs(size)));
}

void RsaLauncher::Collect(Time now) {
  for (size_t i = 0; i < busy_streams_.size();) {
    if (CollectStream(busy_streams_[i], now)) {
      free_streams_.push_back(busy_streams_[i]);
      busy_streams_.erase(busy_streams_.begin() + static_cast<ptrdiff_t>(i));
    } else {
      ++i;
    }
  }
}

bool RsaLauncher::CollectStream(int stream, Time now) {
  Flight& flight = flights_[stream];
  const auto batch = static_cast<uint32_t>(flight.requests.size());
  for (rsa::Task& task :
       device_.tasks(stream).subspan(flight.collected, batch - flight.collected)) {
    const uint32_t verdict = VerdictOf(task);
    if (verdict == rsa::kPending) {
      if (now >= flight.next_health_check) {
        device_.CheckHealth(stream);
        flight.next_health_check = now + kHealthCheckEvery;
      }
      return false;
    }
    Pending& request = flight.requests[flight.collected++];
    if (flight.collected + kTasksAhead < batch) {
      rsa::Task& coming = device_.tasks(stream)[flight.collected + kTasksAhead];
      Prefetch(&coming.verdict, sizeof(coming.verdict));
      Prefetch(coming.output, rsa::ModulusBytes(flight.size));
    }
    --running_;
    const std::span<uint8_t> output = BytesOf(task.output, flight.size);
    if (verdict == rsa::kPassed) {
      const std::span<const uint8_t> result = output.last(request.length);
      counters_.RecordDevice(batch, now - request.arrived);
      Answer(std::move(request), Outcome::kDone, batch, result);
    } else {
      counters_.RecordCpu(CpuReason::kFailedCheck);
      Refuse(std::move(request), Outcome::kFailedCheck);
    }
    WipeTask(task, flight.size);
  }
  typical_flight_ +=
      (std::min(now - flight.started, 8 * (flight.due - flight.started)) - typical_flight_) / 8;
  Learn(flight, now);
  flight.requests.clear();
  flight.collected = 0;
  return true;
}

void RsaLauncher::Learn(const Flight& flight, Time now) {
  Duration& estimate = latency_[flight.size][static_cast<int>(flight.plan)];
  const Duration seen = (now - flight.started) * rsa::PrimeLimbs(flight.size) / flight.limbs;
  // Scaling a short exponent's time overstates it, so that raises nothing.
  const bool alone = flight.requests.size() == 1 && busy_streams_.size() == 1 &&
                     flight.limbs == static_cast<uint32_t>(rsa::PrimeLimbs(flight.size));
  estimate = FollowLatency(estimate, seen, alone);
  // Every caller reads the board, so it is spared small changes.
  std::atomic<int64_t>& shown = board_.latency_ns[flight.size];
  const Duration error = std::chrono::abs(Duration(shown.load()) - estimate);
  if (flight.plan == rsa::Plan::kLatency && error > estimate / 64) shown = estimate.count();
}

void RsaLauncher::Answer(Pending request, Outcome outcome, uint32_t batch,
                         std::span<const uint8_t> output) {
  request.endpoint->WriteAnswer(request, outcome, batch, output);
  if (request.key) keys_.Release(*request.key);
  answered_.push_back(std::move(request));
}

void RsaLauncher::FailAll() {
  const auto fail = [this](auto& requests, size_t first) {
    for (size_t i = first; i < requests.size(); ++i) {
      Refuse(std::move(requests[i]), Outcome::kDeviceError);
    }
    requests.clear();
  };
  for (const int stream : busy_streams_) {
    fail(flights_[stream].requests, flights_[stream].collected);
  }
  for (std::deque<Pending>& queue : queues_) fail(queue, 0);
  busy_streams_.clear();
  queued_ = running_ = 0;
}

Time RsaLauncher::NextEvent() const {
  if (queued_ + running_ == 0) return Time::max();
  Time next = queued_ != 0 && !free_streams_.empty() ? EarliestLaunch() : Time::max();
  for (const int stream : busy_streams_) next = std::min(next, flights_[stream].due);
  return next;
}

}  // namespace gpussl
