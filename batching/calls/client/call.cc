#include "batching/calls/client/call.h"

#include "batching/calls/client/process.h"
#include "batching/calls/routing/poll_habit.h"
#include "batching/common/devices/nearest.h"

namespace gpussl {
namespace {

// Beside a longer wait, what a sleep loses is not worth a core.
constexpr Duration kLongestPoll = 2ms;
constexpr Duration kPollAfterDue = 700us;

thread_local PollHabit poll_habit;

}  // namespace

Call::~Call() {
  if (forked()) {
    // The parent's links must never be destroyed here: their descriptors are closed or reused.
    new (&links_) std::shared_ptr<const Links>();
  } else if (ticket_) {
    link_->Abandon(*ticket_);
  }
}

bool Call::forked() const { return !offloader_.process().is_current(); }

// ChooseLink takes the daemon, or else the nearest embedded scheduler that is ready and has room.
std::optional<CpuReason> Call::ChooseLink(bool daemon_only) {
  if (!links_) return CpuReason::kStarting;
  const auto why_not = [&](Link& link) {
    if (mode_ == Offload::kAlways && link.board().retries == 0) {
      AwaitStart(link.board(), start_ + kLongestStart, link.sharing());
      start_ = Clock::now();
    }
    return link.WhyUnavailable(start_);
  };
  const auto why_no_daemon = links_->daemon ? why_not(*links_->daemon) : links_->why_no_daemon;
  if (links_->daemon && !why_no_daemon) {
    link_ = links_->daemon.get();
    return std::nullopt;
  }
  if (daemon_only) return why_no_daemon.value_or(CpuReason::kNoDaemon);
  CpuReason why_no_embedded = links_->why_no_embedded;
  Nearest nearest;
  const bool several = links_->embedded.size() > 1;
  for (size_t i = 0; i < links_->embedded.size(); ++i) {
    Link& link = *links_->embedded[i];
    if (const auto reason = why_not(link)) {
      why_no_embedded = *reason;
    } else {
      nearest.Consider(i, several && IsOnOneOf(link.board().near_cores),
                       several ? link.in_flight() : 0, link.board().width);
    }
  }
  if (!nearest.best()) return why_no_daemon.value_or(why_no_embedded);
  link_ = links_->embedded[*nearest.best()].get();
  return std::nullopt;
}

bool Call::Submitted(const Link::Submission& result, Duration latency) {
  if (const auto* reason = std::get_if<CpuReason>(&result)) {
    why_cpu_ = *reason;
    return false;
  }
  ticket_ = std::get<Link::Ticket>(result);
  expected_ = start_ + latency;
  return true;
}

void Call::WaitUntilOver() {
  Link::Ticket& ticket = ticket_.value();
  if (expected_ - start_ < kLongestPoll &&
      !link_->HasMoreCallersThan(offloader_.router().cores()) && poll_habit.WantsToPoll()) {
    poll_habit.Record(
        /*displaced=*/!link_->Poll(ticket, Clock::now() + (expected_ - start_) + kPollAfterDue));
  }
  link_->SleepUntilOver(ticket, expected_);
}

Link::Answer Call::Finish(Algorithm algorithm, std::span<uint8_t> output, bulk::Chain* chain) {
  Link::Answer answer =
      forked() ? Link::Answer{CpuReason::kForked}
               : link_->Collect(std::exchange(ticket_, std::nullopt).value(), output, chain);
  why_cpu_ = answer.failure;
  if (why_cpu_) return answer;
  const Duration latency = Clock::now() - start_;
  offloader_.process().Record(links_.get(), [&](Counters& counters) {
    if (answer.is_remote && answer.batch == 0)
      return counters[algorithm].RecordCpu(CpuReason::kRemoteCpu);
    counters[algorithm].RecordDevice(answer.batch, latency);
  });
  return answer;
}

}  // namespace gpussl
