#include "batching/client/rsa_call.h"

#include "batching/client/process.h"

namespace gpussl {
namespace {

constexpr Duration kLongestStart = 120s;

Duration IdleLatency(const Board& board, const Key& key) {
  const int size = rsa::SizeFor(key.prime_bits(), key.prime_bits());
  return Duration(board.latency_ns[size]) * key.prime_bits() / (32 * rsa::PrimeLimbs(size));
}

// A worker with one call in hand cannot see who else wants its core, but the daemon can.
Crowd WithHostView(const CallFacts& call, const Board& board) {
  const auto cores = static_cast<int>(board.contended_cores.load(std::memory_order_relaxed));
  if (cores == 0) return call.crowd;
  auto callers = static_cast<int>(board.contending_callers.load(std::memory_order_relaxed));
  // A busy event loop has other connections to serve during a pause, as if it were more workers.
  constexpr int kWorkersInALoop = 4;
  if (call.in_job) callers = std::max(callers, kWorkersInALoop * cores);
  const bool more = callers * call.crowd.cores > call.crowd.callers * cores;
  return more ? Crowd{callers, cores} : call.crowd;
}

void MarkThreadActive(Report& report, int shard) {
  const uint64_t bit = uint64_t{1} << shard;
  if ((report.active_threads.load(std::memory_order_relaxed) & bit) == 0) {
    report.active_threads.fetch_or(bit, std::memory_order_relaxed);
  }
}

}  // namespace

RsaCall::RsaCall(Offloader& offloader, Offload mode, Key& key, bool in_job)
    : offloader_(offloader),
      mode_(mode),
      key_(key),
      start_(Clock::now()),
      facts_{.bits = key.bits(), .in_job = in_job, .shard = ThreadShard()} {
  why_cpu_ = Route();
}

RsaCall::~RsaCall() {
  if (forked()) {
    // The parent's links must never be destroyed here: their descriptors are closed or reused.
    new (&links_) std::shared_ptr<const Links>();
    return;
  }
  if (ticket_) link_->Abandon(*ticket_);
  if (entered_) offloader_.router().Leave(facts_);
}

bool RsaCall::forked() const { return !offloader_.process().is_current(); }

std::optional<CpuReason> RsaCall::Route() {
  if (mode_ == Offload::kNever) return CpuReason::kNever;
  const std::optional<CpuReason> cpu_only = key_.WhyCpuOnly();
  // Even a key for the CPU is reported to the daemon, but it starts no device.
  links_ = offloader_.LinksFor(cpu_only ? Offload::kAuto : mode_, start_);
  if (cpu_only) return cpu_only;
  if (mode_ == Offload::kAlways) return ChooseLink();

  offloader_.router().Enter(facts_);
  entered_ = true;
  bool high_load = offloader_.meter().IsHigh(start_);
  if (links_ && links_->daemon) {
    const Board& board = links_->daemon->board();
    MarkThreadActive(links_->daemon->report(), facts_.shard);
    high_load = high_load || board.host_load_is_high.load(std::memory_order_relaxed) != 0;
    facts_.crowd = WithHostView(facts_, board);
  }
  if (!high_load) return CpuReason::kLowLoad;
  if (const auto reason = ChooseLink()) return reason;
  const Board& board = link_->board();
  return offloader_.router().WhyCpu(facts_, IdleLatency(board, key_), static_cast<int>(board.width),
                                    start_);
}

// ChooseLink takes the daemon, or else the least busy embedded scheduler that is ready.
std::optional<CpuReason> RsaCall::ChooseLink() {
  if (!links_) return CpuReason::kStarting;
  const auto why_not = [&](Link& link) {
    if (mode_ == Offload::kAlways) AwaitStart(link.board(), start_ + kLongestStart, link.sharing());
    return link.WhyUnavailable(start_);
  };
  const auto why_no_daemon = links_->daemon ? why_not(*links_->daemon) : links_->why_no_daemon;
  if (links_->daemon && !why_no_daemon) {
    link_ = links_->daemon.get();
    return std::nullopt;
  }
  CpuReason why_no_embedded = links_->why_no_embedded;
  for (const std::shared_ptr<Link>& link : links_->embedded) {
    if (const auto reason = why_not(*link)) {
      why_no_embedded = *reason;
    } else if (link_ == nullptr || link->in_flight() < link_->in_flight()) {
      link_ = link.get();
    }
  }
  if (link_ != nullptr) return std::nullopt;
  return why_no_daemon.value_or(why_no_embedded);
}

bool RsaCall::Submit(const KeyNumbers& numbers, std::span<const uint8_t> input,
                     const Alarm* alarm) {
  const auto result = link_->Submit(key_, numbers, input, alarm, Clock::now());
  if (const auto* reason = std::get_if<CpuReason>(&result)) {
    why_cpu_ = *reason;
    return false;
  }
  ticket_ = std::get<Link::Ticket>(result);
  return true;
}

bool RsaCall::IsOver() const { return forked() || link_->IsOver(ticket_.value()); }

void RsaCall::SleepUntilOver() const {
  link_->SleepUntilOver(ticket_.value(), start_ + IdleLatency(link_->board(), key_));
}

bool RsaCall::Collect(std::span<uint8_t> output) {
  if (forked()) {
    why_cpu_ = CpuReason::kForked;
    return false;
  }
  const Link::Answer answer = link_->Collect(std::exchange(ticket_, std::nullopt).value(), output);
  why_cpu_ = answer.failure;
  if (!why_cpu_ || why_cpu_ == CpuReason::kFailedCheck) key_.RecordCheck(!why_cpu_);
  if (why_cpu_) return false;

  const Duration latency = Clock::now() - start_;
  offloader_.process().Record(links_.get(), [&](Counters& counters) {
    counters[kRsa].RecordDevice(answer.batch, latency);
  });
  if (entered_) {
    offloader_.router().RecordDevice(facts_, answer.at - start_, latency);
    AddWork(&Report::offloaded_work_ns);
  }
  return true;
}

std::optional<RsaCall::Stopwatch> RsaCall::StartOnCpu() {
  const bool typical = entered_ && why_cpu_ != CpuReason::kBadInput;
  if (!typical || !offloader_.router().ShouldTimeCpu(facts_.bits)) return std::nullopt;
  return Stopwatch{ThreadCpuTime(), Clock::now()};
}

void RsaCall::FinishOnCpu(std::optional<Stopwatch> start) {
  const auto count = [this](Counters& counters) { counters[kRsa].RecordCpu(why_cpu_.value()); };
  if (forked()) return Process::Current().Record(nullptr, count);
  offloader_.process().Record(links_.get(), count);
  if (start)
    offloader_.router().RecordCpu(facts_, ThreadCpuTime() - start->cpu, Clock::now() - start->wall);
  if (entered_ && why_cpu_ != CpuReason::kBadInput) AddWork(&Report::cpu_work_ns);
}

void RsaCall::AddWork(Count Report::*kind) {
  const Duration cost = offloader_.router().CpuCost(facts_.bits);
  offloader_.meter().Add(cost, Clock::now());
  if (links_ && links_->daemon) (links_->daemon->report().*kind).Add(cost.count());
}

}  // namespace gpussl
