#include "batching/calls/client/signing_call.h"

#include "batching/calls/client/process.h"

namespace gpussl {
namespace {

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

// The end of this thread's last call, if the work from then until its next is being measured.
struct LastCall {
  const Router* router = nullptr;
  size_t scheme = 0;
  bool on_device = false;
  Duration cpu_time = {};
};
thread_local LastCall last_call;

void MarkThreadActive(Report& report, int shard) {
  const uint64_t bit = uint64_t{1} << shard;
  if ((report.active_threads.load(std::memory_order_relaxed) & bit) == 0) {
    report.active_threads.fetch_or(bit, std::memory_order_relaxed);
  }
}

}  // namespace

SigningCall::SigningCall(Offloader& offloader, Offload mode, Key& key, bool in_job,
                         uint32_t variant)
    : Call(offloader, mode),
      key_(key),
      facts_{.scheme = key.scheme().index(), .in_job = in_job, .shard = ThreadShard()} {
  why_cpu_ = Route(variant);
}

SigningCall::~SigningCall() {
  if (entered_ && !forked()) offloader_.router().Leave(facts_);
}

std::optional<CpuReason> SigningCall::Route(uint32_t variant) {
  if (mode_ == Offload::kNever) return CpuReason::kNever;
  const std::optional<CpuReason> cpu_only =
      variant < key_.scheme().kernel_variants ? key_.WhyCpuOnly() : CpuReason::kNoKernel;
  // Even a key for the CPU is reported to the daemon, but it starts no device.
  links_ = offloader_.LinksFor(cpu_only ? Offload::kAuto : mode_, start_);
  if (cpu_only) return cpu_only;
  if (mode_ == Offload::kAlways) {
    if (const auto reason = ChooseLink(/*daemon_only=*/key_.is_held())) return reason;
    const auto reason = link_->WhyNoKernels(key_.scheme(), start_, start_ + kLongestStart);
    start_ = Clock::now();
    return reason;
  }

  Router& router = offloader_.router();
  if (std::exchange(last_call.router, nullptr) == &router) {
    router.RecordOtherWork(last_call.scheme, last_call.on_device,
                           ThreadCpuTime() - last_call.cpu_time);
  }
  router.Enter(facts_);
  entered_ = true;
  bool high_load = offloader_.meter().IsHigh(start_);
  if (links_ && links_->daemon) {
    const Board& board = links_->daemon->board();
    MarkThreadActive(links_->daemon->report(), facts_.shard);
    high_load = high_load || board.host_load_is_high.load(std::memory_order_relaxed) != 0;
    facts_.crowd = WithHostView(facts_, board);
  }
  if (!high_load) return CpuReason::kLowLoad;
  if (const auto reason = ChooseLink(/*daemon_only=*/key_.is_held())) return reason;
  // Kernels that could never be the quicker side are not even started.
  if (const auto reason = WhyCpu({router.CpuCost(facts_.scheme)}, 0ns, facts_.crowd)) return reason;
  if (const auto reason = link_->WhyNoKernels(key_.scheme(), start_, start_)) return reason;
  const Board& board = link_->board();
  return router.WhyCpu(facts_, IdleLatency(board, key_), static_cast<int>(board.width), start_,
                       board.lowest_batch[facts_.scheme].load(std::memory_order_relaxed));
}

bool SigningCall::Submit(const DeviceKey& source, const Request& request, const Alarm* alarm) {
  return Submitted(link_->Submit(key_, source, request, alarm, start_),
                   IdleLatency(link_->board(), key_));
}

bool SigningCall::Submit(const Request& request, const Alarm* alarm) {
  return Submitted(link_->Submit(key_, request, alarm, start_), IdleLatency(link_->board(), key_));
}

Link::Answer SigningCall::Collect(std::span<uint8_t> output) {
  Link::Answer answer = Finish(key_.scheme().algorithm, output);
  if (forked()) return answer;
  link_->Learn(key_, answer);
  if (entered_ && !answer.failure) {
    offloader_.router().RecordDevice(facts_, answer.at - start_, Clock::now() - start_);
    AddWork(&Report::offloaded_work_ns);
    if (HasLoopOfItsOwn()) last_call = {&offloader_.router(), facts_.scheme, true, ThreadCpuTime()};
  }
  return answer;
}

std::optional<SigningCall::Stopwatch> SigningCall::StartOnCpu() {
  const bool typical = entered_ && why_cpu_ != CpuReason::kBadInput;
  if (!typical || !offloader_.router().ShouldTimeCpu(facts_.scheme)) return std::nullopt;
  return Stopwatch{ThreadCpuTime(), Clock::now()};
}

void SigningCall::FinishOnCpu(std::optional<Stopwatch> start, Duration work_elsewhere) {
  const auto count = [this](Counters& counters) {
    counters[key_.scheme().algorithm].RecordCpu(why_cpu_.value());
  };
  if (forked()) return Process::Current().Record(nullptr, count);
  offloader_.process().Record(links_.get(), count);
  if (start) {
    const Duration end = ThreadCpuTime();
    offloader_.router().RecordCpu(facts_, end - start->cpu + work_elsewhere,
                                  Clock::now() - start->wall);
    if (HasLoopOfItsOwn()) last_call = {&offloader_.router(), facts_.scheme, false, end};
  }
  if (entered_ && why_cpu_ != CpuReason::kBadInput) AddWork(&Report::cpu_work_ns);
}

void SigningCall::AddWork(Count Report::*kind) {
  const Duration cost = offloader_.router().CpuCost(facts_.scheme);
  // Work that no device would get must not start one.
  if (cost >= kLeastWorthOffloading) offloader_.meter().Add(cost, Clock::now());
  if (links_ && links_->daemon) (links_->daemon->report().*kind).Add(cost.count());
}

}  // namespace gpussl
