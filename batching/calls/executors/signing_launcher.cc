#include "batching/calls/executors/signing_launcher.h"

#include <algorithm>

#include "batching/keys/grant.h"

namespace gpussl {
namespace {

using Verdict = SigningKernel::Verdict;

constexpr Duration kHealthCheckEvery = 5ms;
constexpr Duration kLongestUnchecked = 50ms;  // An estimate may be far too long.
constexpr Duration kTimeCloselyEvery = 20ms;
constexpr int kTasksAhead = 1;  // Beyond the next, whose lines are on their way.

}  // namespace

SigningLauncher::SigningLauncher(SigningKernel& kernel, int family, Board& board,
                                 Counters& counters, std::vector<Caller>& answered)
    : kernel_(kernel),
      shape_(kernel.shape()),
      board_(board),
      counters_(counters),
      answered_(answered),
      flights_(shape_.streams) {
  for (int stream = shape_.streams - 1; stream >= 0; --stream) free_streams_.push_back(stream);
  size_t sizes = 0;
  for (const Scheme& scheme : Schemes()) {
    if (scheme.kernel_family != family) continue;
    sizes = std::max<size_t>(sizes, scheme.kernel_size + 1);
    board.lowest_batch[scheme.index()] = kernel.LowestBatch(scheme);
    ShowLatency(scheme);
  }
  queues_ = std::vector<std::deque<Pending>>(sizes);
}

// Every caller reads the board, so it is spared small changes.
void SigningLauncher::ShowLatency(const Scheme& scheme) {
  const Duration estimate = kernel_.LatencyOf(scheme);
  std::atomic<int64_t>& shown = board_.latency_ns[scheme.index()];
  if (std::chrono::abs(Duration(shown.load()) - estimate) <= estimate / 64) return;
  shown = estimate.count();
  int64_t slowest = 0;
  for (const std::atomic<int64_t>& each : board_.latency_ns)
    slowest = std::max(slowest, each.load());
  board_.slowest_ns = slowest;
}

void SigningLauncher::Queue(Pending&& request) {
  queues_[request.scheme->kernel_size].push_back(std::move(request));
  ++queued_;
}

// Once a quarter of the streams are busy, launches are spaced so that the rest last until the first
// comes free. Otherwise a burst would take them all, and then wait for a whole kernel.
Time SigningLauncher::EarliestLaunch() const {
  const bool full_batch = queued_ >= static_cast<size_t>(shape_.max_batch);
  if (full_batch || 4 * busy_streams_.size() < flights_.size() + 4) return last_launch_;
  return last_launch_ + 2 * typical_flight_ / shape_.streams;
}

bool SigningLauncher::Launch(Time now) {
  if (queued_ == 0 || free_streams_.empty() || now < EarliestLaunch()) return false;
  std::deque<Pending>& oldest =
      *std::ranges::min_element(queues_, {}, [](const std::deque<Pending>& queue) {
        return queue.empty() ? Time::max() : queue.front().arrived;
      });
  const int stream = free_streams_.back();
  busy_streams_.push_back(stream);
  free_streams_.pop_back();
  Flight& flight = flights_[stream];
  flight.scheme = oldest.front().scheme;
  flight.has_audit = false;
  while (!oldest.empty() && std::ssize(flight.requests) < shape_.max_batch) {
    flight.requests.push_back(std::move(oldest.front()));
    oldest.pop_front();
    --queued_;
    ++running_;
    Stage(stream, flight);
  }
  if (flight.requests.empty()) {
    busy_streams_.pop_back();
    free_streams_.push_back(stream);
    return true;
  }

  const SigningKernel::Estimate estimate = kernel_.Start(
      stream, *flight.scheme, static_cast<int>(flight.requests.size()), {running_ + queued_});
  flight.started = last_launch_ = now;
  flight.due = flight.first_look = now + estimate.last;
  // A scheduler that sleeps until a launch is due finds that it took that long, however quick it
  // was. So an estimate that another program's use of the GPU has raised would never come down.
  if (running_ == 1 && now >= next_close_timing_) {
    flight.first_look = now + estimate.last / 8;
    next_close_timing_ = now + kTimeCloselyEvery;
  }
  flight.next_health_check = now + std::min(estimate.last, kLongestUnchecked) + kHealthCheckEvery;
  return true;
}

void SigningLauncher::Stage(int stream, Flight& flight) {
  Pending& request = flight.requests.back();
  const SigningKernel::Task task = {stream, static_cast<int>(flight.requests.size()) - 1,
                                    *flight.scheme};
  request.endpoint->ReadInput(
      request, kernel_.Stage(task, {request.key, request.length, request.variant}, randomness_));
  if (!request.held) return;

  const auto& [grant, key] = *request.held;
  flight.has_audit = flight.has_audit || grant->audit() != nullptr;
  Outcome outcome = Outcome::kBusy;
  try {
    outcome = grant->Check(*key, RequestOf(request, task));
  } catch (const std::bad_alloc&) {
    // The CPU may have better luck.
  }
  if (outcome == Outcome::kDone) return;
  kernel_.Wipe(task);
  Refuse(std::move(request), outcome);
  flight.requests.pop_back();
  --running_;
}

Request SigningLauncher::RequestOf(const Pending& request, const SigningKernel::Task& task) const {
  return {request.operation, request.variant, kernel_.InputOf(task, request.length)};
}

void SigningLauncher::Collect(Time now) {
  for (size_t i = 0; i < busy_streams_.size();) {
    if (CollectStream(busy_streams_[i], now)) {
      free_streams_.push_back(busy_streams_[i]);
      busy_streams_.erase(busy_streams_.begin() + static_cast<ptrdiff_t>(i));
    } else {
      ++i;
    }
  }
}

bool SigningLauncher::CollectStream(int stream, Time now) {
  Flight& flight = flights_[stream];
  const Scheme& scheme = *flight.scheme;
  const auto batch = static_cast<int>(flight.requests.size());
  bool is_recorded = true;
  const int end = flight.has_audit ? RecordFinished(stream, is_recorded) : batch;
  while (flight.collected < end) {
    const SigningKernel::Task task = {stream, flight.collected, scheme};
    const Verdict verdict = kernel_.VerdictOf(task);
    if (verdict == Verdict::kPending) break;
    Pending& request = flight.requests[flight.collected++];
    if (const int coming = flight.collected + kTasksAhead; coming < batch) {
      kernel_.Prefetch({stream, coming, scheme});
    }
    --running_;
    if (verdict == Verdict::kFailedCheck) {
      counters_[scheme.algorithm].RecordCpu(CpuReason::kFailedCheck);
      Refuse(std::move(request), Outcome::kFailedCheck);
    } else {
      counters_[scheme.algorithm].RecordDevice(batch, now - request.arrived);
      if (!request.held) {
        const std::span<const uint8_t> output = kernel_.OutputOf(task, request.length);
        Answer(std::move(request), Outcome::kDone, batch, output);
      } else if (is_recorded) {
        AnswerHeld(std::move(request), task, batch);
      } else {
        Refuse(std::move(request), Outcome::kUnrecorded);
      }
    }
    kernel_.Wipe(task);
  }
  if (flight.collected < batch) {
    if (now >= flight.next_health_check) {
      kernel_.CheckHealth(stream);
      flight.next_health_check = now + kHealthCheckEvery;
    }
    return false;
  }

  // `now` may be from before the verdict, or even from before the launch, and an estimate falls at
  // once to whatever is quicker.
  const Duration took = Clock::now() - flight.started;
  typical_flight_ += (std::min(took, 8 * (flight.due - flight.started)) - typical_flight_) / 8;
  kernel_.Learn(stream, took, /*alone=*/busy_streams_.size() == 1);
  ShowLatency(scheme);
  flight.requests.clear();
  flight.collected = 0;
  return true;
}

// One write serves all of them. A caller that seems to have gone gets its line too, since a client
// can come back for the result.
int SigningLauncher::RecordFinished(int stream, bool& is_recorded) {
  const Flight& flight = flights_[stream];
  Audit* audit = nullptr;
  lines_.Clear();
  int index = flight.collected;
  for (; index < std::ssize(flight.requests); ++index) {
    const SigningKernel::Task task = {stream, index, *flight.scheme};
    const Verdict verdict = kernel_.VerdictOf(task);
    if (verdict == Verdict::kPending) break;
    const Pending& request = flight.requests[index];
    if (verdict != Verdict::kPassed || !request.held) continue;
    audit = request.held->grant->audit();
    request.held->grant->Record(RequestOf(request, task), lines_);
  }
  is_recorded = audit == nullptr || audit->Write(lines_);
  return index;
}

void SigningLauncher::AnswerHeld(Pending&& request, const SigningKernel::Task& task,
                                 uint32_t batch) {
  const auto& [grant, key] = *request.held;
  if (!grant->IsCurrent()) return Refuse(std::move(request), Outcome::kNotHeld);
  grant->CountUse(&KeyUses::on_device);
  const std::span<const uint8_t> output = kernel_.OutputOf(task, request.length);
  const size_t extra = key->AddExtraOutput(RequestOf(request, task),
                                           std::span(whole_output_).subspan(output.size()));
  if (extra == 0) return Answer(std::move(request), Outcome::kDone, batch, output);

  const std::span<uint8_t> whole = std::span(whole_output_).first(output.size() + extra);
  std::ranges::copy(output, whole.begin());
  Answer(std::move(request), Outcome::kDone, batch, whole);
  Wipe(whole.data(), whole.size());
}

void SigningLauncher::Answer(Pending&& request, Outcome outcome, uint32_t batch,
                             std::span<const uint8_t> output) {
  request.endpoint->WriteAnswer(request, outcome, batch, output);
  kernel_.Release(request.key);
  request.held.reset();  // Its key may have been withdrawn, and the flight may last.
  answered_.push_back(std::move(request));
}

void SigningLauncher::FailAll() {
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

Time SigningLauncher::NextEvent() const {
  if (queued_ + running_ == 0) return Time::max();
  Time next = queued_ != 0 && !free_streams_.empty() ? EarliestLaunch() : Time::max();
  for (const int stream : busy_streams_) next = std::min(next, flights_[stream].first_look);
  return next;
}

}  // namespace gpussl
