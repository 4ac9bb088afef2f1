#include "batching/calls/client/held_pipeline.h"

#include <climits>
#include <deque>
#include <thread>

#include "batching/calls/client/keep_trying.h"
#include "batching/calls/routing/policy.h"

namespace gpussl {
namespace {

using Job = HeldPipeline::Job;

// A few threads fill a client's share of the device with these.
constexpr size_t kInFlight = 768;
// A gateway may have only a few cores, so its share grows while its answers are this quick.
constexpr Duration kQuickRemoteAnswer = 50ms;

void Rest() { std::this_thread::sleep_for(kBetweenTries); }

std::optional<CpuReason> WhyCpu(Key& key, Link* link, size_t jobs, Offload mode, Time now) {
  if (mode == Offload::kNever) return CpuReason::kNever;
  if (const auto reason = key.WhyCpuOnly()) return reason;
  if (link == nullptr) return CpuReason::kNoDaemon;
  if (const auto reason = link->WhyUnavailable(now)) return reason;
  const auto count = static_cast<int>(std::min<size_t>(jobs, INT_MAX));
  const Duration on_cpu = count * key.scheme().nominal_cost;
  if (mode != Offload::kAlways && on_cpu < kLeastWorthOffloading) return CpuReason::kCpuQuicker;
  const Duration patience = mode == Offload::kAlways ? kLongestStart : 0s;
  if (const auto reason = link->WhyNoKernels(key.scheme(), now, now + patience)) return reason;
  const Duration latency = IdleLatency(link->board(), key);
  const Duration on_device = BestLatency(latency, static_cast<int>(link->board().width), count);
  const bool pays = mode == Offload::kAlways || on_device < on_cpu;
  return pays ? std::nullopt : std::optional(CpuReason::kCpuQuicker);
}

// The jobs that one thread has in flight, oldest first.
class Window {
 public:
  Window(Offloader& offloader, const Links& links, Key& key)
      : offloader_(offloader), links_(links), link_(*links.daemon), key_(key) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    for (const Flight& flight : flights_) {
      if (flight.job != nullptr) link_.Abandon(flight.ticket);
    }
  }

  [[nodiscard]] size_t size() const { return flights_.size(); }

  // Add returns why the device cannot take the job now.
  std::optional<CpuReason> Add(Job& job, Time now) {
    Flight& flight = flights_.emplace_back();
    const Link::Submission result =
        link_.Submit(key_, job.request, nullptr, now, /*is_awaited=*/false);
    if (const auto* reason = std::get_if<CpuReason>(&result)) {
      flights_.pop_back();
      return *reason;
    }
    flight = {&job, std::get<Link::Ticket>(result), now};
    return std::nullopt;
  }

  // AddRemote sends a relay as many of the first jobs as it can take now, and returns their number.
  // It sets `why_not` if that is not all.
  size_t AddRemote(std::span<Job> jobs, Duration wait, std::optional<CpuReason>& why_not) {
    const Time now = Clock::now();
    std::vector<Link::Ticket> tickets;
    tickets.reserve(jobs.size());
    const size_t before = flights_.size();
    flights_.resize(before + jobs.size());
    for (const Job& job : jobs) {
      const Link::Submission result = link_.StageRemote(key_, job.request, nullptr, now, wait);
      if (const auto* reason = std::get_if<CpuReason>(&result)) {
        why_not = *reason;
        break;
      }
      tickets.push_back(std::get<Link::Ticket>(result));
    }
    const size_t sent = link_.SendRemote(tickets, wait);
    flights_.resize(before + sent);
    for (size_t i = 0; i < sent; ++i) flights_[before + i] = {&jobs[i], tickets[i], now};
    return sent;
  }

  // failure is the outcome of a job that may still be done another way.
  [[nodiscard]] std::optional<Outcome> failure() const { return failure_; }

  // Advance waits for the oldest job, and collects it and those behind it that are answered. It
  // returns how long the oldest took.
  Duration Advance() {
    link_.SleepUntilOver(flights_.front().ticket, Time());
    const Duration latency = Clock::now() - flights_.front().started;
    uint32_t batch = 0;
    uint64_t done = 0;  // In launches of that size.
    const auto count = [&] {
      offloader_.process().Record(&links_, [&](Counters& counters) {
        AlgorithmCounters& own = counters[key_.scheme().algorithm];
        if (done != 0 && batch != 0) own.RecordDevice(batch, latency, done);
        if (done != 0 && batch == 0)
          own.reasons[static_cast<size_t>(CpuReason::kRemoteCpu)].Add(done);
      });
    };
    do {
      const Job& job = Collect();
      if (job.outcome != Outcome::kDone) continue;
      if (job.batch != batch) {
        count();
        batch = job.batch;
        done = 0;
      }
      ++done;
    } while (!flights_.empty() && link_.IsAnswered(flights_.front().ticket));
    count();
    return latency;
  }

 private:
  struct Flight {
    Job* job = nullptr;
    Link::Ticket ticket = {};
    Time started;
  };

  const Job& Collect() {
    const Flight flight = flights_.front();
    flights_.pop_front();
    Job& job = *flight.job;
    const Link::Answer answer = link_.Collect(flight.ticket, job.output);
    link_.Learn(key_, answer);
    if (!answer.failure) offloader_.held().NoteAnswer();
    job.outcome = answer.outcome;
    job.size = answer.size;
    job.batch = answer.batch;
    job.why_cpu = IsFinal(answer.outcome) ? std::nullopt : answer.failure;
    if (job.why_cpu) failure_ = answer.outcome;
    if (!answer.failure && answer.batch == 0) job.why_cpu = CpuReason::kRemoteCpu;
    return job;
  }

  Offloader& offloader_;
  const Links& links_;
  Link& link_;
  Key& key_;
  std::deque<Flight> flights_;
  std::optional<Outcome> failure_;
};

}  // namespace

std::string HeldPipeline::Load(Key& key, const KeyTag& tag) {
  const auto load = [&](Time deadline) { return gateway_.Get().held().Load(key, tag, deadline); };
  return KeepTrying(gateway_, load, Rest).problem;
}

std::string HeldPipeline::Run(Key& key, const KeyTag& tag, std::span<Job> jobs, Offload mode) {
  for (Job& job : jobs) job.outcome = Outcome::kBusy;
  if (std::string problem = Load(key, tag); !problem.empty()) return problem;
  RunOnDevice(key, jobs, mode);
  for (Job& job : jobs) {
    if (job.outcome == Outcome::kUnrecorded) return std::string(InWords(job.outcome));
    if (!job.why_cpu || job.outcome == Outcome::kDone) continue;
    const HeldReply reply = RunOnCpu(key, tag, job);
    const bool is_the_jobs = job.outcome == Outcome::kBadInput || job.outcome == Outcome::kSignOnly;
    if (reply.kind != HeldReply::Kind::kDone && !is_the_jobs) return reply.problem;
  }
  return "";
}

void HeldPipeline::RunOnDevice(Key& key, std::span<Job> jobs, Offload mode) {
  Offloader& offloader = gateway_.Get();
  Time now = Clock::now();
  const std::shared_ptr<const Links> links = offloader.LinksFor(Offload::kAuto, now);
  Link* const link = links ? links->daemon.get() : nullptr;
  const Whereabouts where = link != nullptr ? link->WhereIs(key) : Whereabouts::kHere;
  if (where == Whereabouts::kRemote) return RunRemotely(*links, key, jobs, where);
  std::optional<CpuReason> why_cpu = WhyCpu(key, link, jobs.size(), mode, now);
  // This host's CPU would take them one by one, and a gateway takes them all at once.
  if (where == Whereabouts::kBoth && why_cpu && why_cpu != CpuReason::kNever) {
    const SideChoice& side = offloader.held().SideOf(key.scheme());
    if (side.MayBeRemote(now) && std::ssize(jobs) * key.scheme().nominal_cost > side.remote()) {
      return RunRemotely(*links, key, jobs, where);
    }
  }
  now = Clock::now();  // Its kernels may have had to start.
  if (!why_cpu) {
    Window window(offloader, *links, key);
    while (window.size() != 0 || (!why_cpu && !jobs.empty())) {
      while (!why_cpu && !jobs.empty() && window.size() < kInFlight) {
        why_cpu = window.Add(jobs.front(), now);
        if (!why_cpu) jobs = jobs.subspan(1);
      }
      // Other threads have the slots, and will soon give some back.
      if (why_cpu == CpuReason::kOverflow) why_cpu.reset();
      window.size() != 0 ? void(window.Advance()) : std::this_thread::sleep_for(100us);
      now = Clock::now();
      if (!why_cpu) why_cpu = link->WhyUnavailable(now);
    }
  }
  for (Job& job : jobs) job.why_cpu = why_cpu;
}

void HeldPipeline::RunRemotely(const Links& links, Key& key, std::span<Job> jobs,
                               Whereabouts where) {
  Offloader& offloader = gateway_.Get();
  SideChoice& side = offloader.held().SideOf(key.scheme());
  const Duration wait = where == Whereabouts::kRemote ? offloader.target().key_wait : 0s;
  const auto is_long = [](const Job& job) { return job.request.input.size() > kBufferBytes; };
  for (Job& job : jobs) {
    job.why_cpu = where == Whereabouts::kRemote ? CpuReason::kRemoteCpu : CpuReason::kNoDevice;
  }
  Window window(offloader, links, key);
  Time last_answer = Clock::now();
  for (bool goes_on = true; window.size() != 0 || (goes_on && !jobs.empty());) {
    while (!jobs.empty() && is_long(jobs.front())) jobs = jobs.subspan(1);
    const size_t most = remote_window_;
    const std::span<Job> next =
        jobs.first(std::min(jobs.size(), most - std::min(most, window.size())));
    std::optional<CpuReason> why_not;
    if (goes_on) {
      const std::span<Job> short_ones(next.begin(), std::ranges::find_if(next, is_long));
      jobs = jobs.subspan(window.AddRemote(short_ones, wait, why_not));
    }
    if (const size_t before = window.size(); before != 0) {
      const Duration latency = window.Advance();
      const size_t answered = before - window.size();
      if (before == 1 && !window.failure()) side.RecordRemote(latency);
      if (latency < kQuickRemoteAnswer) remote_window_ = std::min(most + answered, kInFlight);
      if (latency > 4 * kQuickRemoteAnswer) remote_window_ = most - std::min(answered, most / 2);
      last_answer = Clock::now();
    } else if (!jobs.empty()) {
      // Other threads have the slots or the socket's room, and will soon give some back.
      std::this_thread::sleep_for(100us);
      goes_on = goes_on && !links.daemon->IsLost() && Clock::now() - last_answer < 1s;
    }
    goes_on = goes_on && !window.failure() && (!why_not || why_not == CpuReason::kOverflow);
  }
  if (window.failure()) side.RecordFailure(Clock::now(), window.failure() == Outcome::kRefused);
}

HeldReply HeldPipeline::RunOnCpu(Key& key, const KeyTag& tag, Job& job) {
  const auto run = [&](Time deadline) {
    return gateway_.Get().held().RunOnCpu(key, tag, job.request, job.output, deadline);
  };
  HeldReply reply = KeepTrying(gateway_, run, Rest);
  job.outcome = reply.outcome;
  job.size = reply.size;
  if (job.outcome == Outcome::kDone) {
    gateway_.Get().CountOnCpu(key.scheme().algorithm, job.why_cpu.value());
  }
  return reply;
}

}  // namespace gpussl
