#include "batching/calls/client/cpu_threads.h"

#include <sched.h>

#include <bit>

#include "batching/calls/channel/messages.h"

namespace gpussl {
namespace {

constexpr uint64_t Bit(uint32_t index) { return uint64_t{1} << index; }
static_assert(kCpuThreads == 64);

// The looks of hundreds of callers would take a quarter of a core from the daemon. So in a crowd,
// the caller who has the first thread looks for all, and wakes the others if it gives up.
Time NextLook(uint64_t claimed, bool has_first_thread) {
  constexpr int kCrowd = 8;
  const bool another_looks =
      !has_first_thread && (claimed & Bit(0)) != 0 && std::popcount(claimed) > kCrowd;
  return Clock::now() + (another_looks ? 20 : 1) * kBetweenLooks;
}

bool IsAsked(const CpuThread& words) {
  const uint32_t state = words.state;
  return state == CpuThread::kAsked || state == CpuThread::kAskedByASleeper;
}

// A caller that sleeps is woken on some idle core, late, and its next call must fetch the daemon's
// thread there. So it stays runnable while that costs nobody anything. Where the thread shares its
// core, the answer is there when the caller runs again, and more offers would only lose it its
// turn.
void OfferCore(const CpuThread& words, Duration usual_work) {
  constexpr int kOffersToTheThread = 2;
  constexpr Duration kLongestPoll = 2ms;
  constexpr Duration kLongAbsence = 150us;
  if (!IsAsked(words)) return;
  Time now = Clock::now();
  const Time until = usual_work < kLongestPoll ? now + kLongestPoll : now;
  for (int offers = 0; offers < kOffersToTheThread && IsAsked(words);) {
    const bool shares = words.home == sched_getcpu() + 1;
    sched_yield();
    const Time before = std::exchange(now, Clock::now());
    if (shares || now - before > kLongAbsence || now >= until) ++offers;
  }
}

}  // namespace

std::optional<Duration> CpuThreads::Ask(uint32_t slot, Time deadline) {
  while (const std::optional<uint32_t> index = Claim(deadline)) {
    const CpuThread& words = channel_.threads[*index];
    if (!AskThread(*index, slot, deadline)) {
      if (*index != 0) break;
      for (CpuThread& each : channel_.threads) {
        FutexWakeAll(each.state, Sharing::kOtherProcesses);
      }
      FutexWakeAll(releases_, Sharing::kThisProcess);
      break;
    }
    if (words.state == CpuThread::kAbsent) {
      if (*index == 0) break;  // The daemon refuses the first only if it can start none.
      continue;                // It stays claimed for good.
    }
    const Duration work(words.work_ns);
    last_answer_.store(Clock::now(), std::memory_order_relaxed);
    Release(*index);
    return work;
  }
  return std::nullopt;
}

// Moving a thread to another core costs more than all the rest of a call, and a caller that has
// slept wakes on any idle core. So a process gets a thread for each core that it visits.
uint32_t CpuThreads::Choose(uint64_t free, int core) const {
  constexpr int kMostSpares = kCpuThreads / 2;
  const uint64_t started = started_;
  for (uint64_t left = free & started; left != 0; left &= left - 1) {
    const int last = channel_.threads[std::countr_zero(left)].core.load(std::memory_order_relaxed);
    if (last == core) return std::countr_zero(left);
  }
  // Threads are taken into use from the first on.
  const bool wants_more =
      releases_ != 0 && std::popcount(started) < kMostSpares && (free & ~started) != 0;
  return std::countr_zero(wants_more ? free & ~started : free);
}

std::optional<uint32_t> CpuThreads::Claim(Time deadline) {
  for (;;) {
    const uint32_t releases = releases_;
    if (const uint64_t free = ~claimed_; free != 0) {
      const uint32_t index = Choose(free, sched_getcpu());
      if ((claimed_.fetch_or(Bit(index)) & Bit(index)) == 0) return index;
      continue;
    }
    ++waiters_;
    FutexWait(releases_, releases, NextLook(claimed_, /*has_first_thread=*/false),
              Sharing::kThisProcess);
    --waiters_;
    if (releases_ == releases && IsInVain(deadline)) return std::nullopt;
  }
}

void CpuThreads::Release(uint32_t index) {
  claimed_ &= ~Bit(index);
  ++releases_;
  if (waiters_ != 0) FutexWakeOne(releases_, Sharing::kThisProcess);
}

bool CpuThreads::AskThread(uint32_t index, uint32_t slot, Time deadline) {
  using Kind = SessionMessage::Kind;
  CpuThread& words = channel_.threads[index];
  const Duration usual_work(words.work_ns);
  words.slot.store(slot, std::memory_order_relaxed);
  words.core.store(sched_getcpu(), std::memory_order_relaxed);
  words.state = CpuThread::kAsked;
  if ((started_.fetch_or(Bit(index)) & Bit(index)) != 0) {
    FutexWakeAll(words.state, Sharing::kOtherProcesses);
  } else {
    const Kind kind = (started_ & ~claimed_) != 0 ? Kind::kStartSpareThread : Kind::kStartThread;
    while (!SendMessage(line_->socket.get(), SessionMessage{kind, index})) {
      if (errno != EAGAIN || IsInVain(deadline)) return false;
      FutexWait(words.state, CpuThread::kAsked, Clock::now() + 1ms, Sharing::kOtherProcesses);
    }
  }
  // While callers queue for the threads, those that polled would only offer the core to each other.
  if (waiters_ == 0) OfferCore(words, usual_work);

  uint32_t asked = CpuThread::kAsked;
  words.state.compare_exchange_strong(asked, CpuThread::kAskedByASleeper);
  while (IsAsked(words)) {
    FutexWait(words.state, CpuThread::kAskedByASleeper, NextLook(claimed_, index == 0),
              Sharing::kOtherProcesses);
    if (IsAsked(words) && IsInVain(deadline)) return false;
  }
  return true;
}

bool CpuThreads::IsInVain(Time deadline) const {
  const Time give_up = std::max(deadline, last_answer_.load(std::memory_order_relaxed) + patience_);
  return Clock::now() >= give_up || line_->IsHungUp();
}

}  // namespace gpussl
