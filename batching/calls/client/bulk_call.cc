#include "batching/calls/client/bulk_call.h"

#include "batching/calls/client/process.h"
#include "batching/calls/routing/bulk_trial.h"

namespace gpussl {
namespace {

thread_local BulkTrial trial;

}  // namespace

BulkCall::BulkCall(Offloader& offloader, Offload mode, bulk::Op op)
    : Call(offloader, mode), op_(op) {
  why_cpu_ = Route();
}

std::optional<CpuReason> BulkCall::Route() {
  if (mode_ == Offload::kAuto && !trial.WantsDevice(start_)) {
    return trial.busy() ? CpuReason::kCpuQuicker : CpuReason::kLowLoad;
  }
  std::optional<CpuReason> reason =
      mode_ == Offload::kAuto ? offloader_.process().quiet_spell().End() : std::nullopt;
  if (!reason) {
    links_ = offloader_.LinksFor(mode_, start_);
    reason = ChooseLink();
  }
  if (!reason && mode_ == Offload::kAuto) {
    const Board& board = link_->board();
    const BulkTuning& tuned = op_ == bulk::Op::kHmac ? board.hmac : board.aes;
    if (tuned.lowest_batch > kChannelSlots) reason = CpuReason::kCpuQuicker;
  }
  if (reason) trial.Postpone();
  return reason;
}

bool BulkCall::Submit(const BulkRequest& request, std::span<const uint8_t> input,
                      const Alarm* alarm) {
  bytes_ = input.size();
  const Duration kib_latency(link_->board().kib_latency_ns);
  return Submitted(link_->Submit(request, input, alarm, Clock::now()),
                   bulk::kLaunchLatency + bulk::SerialLatency(op_, bytes_, kib_latency));
}

bool BulkCall::Collect(std::span<uint8_t> output, bulk::Chain& chain) {
  if (Finish(AlgorithmOf(op_), output, &chain).failure) return false;
  trial.RecordDevice(bytes_);
  return true;
}

void BulkCall::FinishOnCpu(size_t bytes, Time start) noexcept {
  if (forked()) return;
  offloader_.Tally(AlgorithmOf(op_), why_cpu_.value_or(CpuReason::kOverflow), 1);
  if (mode_ != Offload::kAuto) return;
  const Time now = Clock::now();
  trial.RecordCpu(bytes, now - start);
  if (trial.busy()) offloader_.meter().Add(now - start, now);
}

}  // namespace gpussl
