#include "batching/calls/executors/cpu_executor.h"

#include <sys/mman.h>

#include "batching/common/system/event_log.h"
#include "batching/common/system/threads.h"
#include "batching/keys/grant.h"

namespace gpussl {
namespace {

// It is shorter than Linux's own, so that the thread takes its caller's core as soon as it is
// woken, and long enough for most operations.
constexpr Duration kTimeSlice = 1ms;
// A client can make a thread miss the wake-up that would end it.
constexpr Duration kLongestSleep = 10s;

// A Follower keeps its thread on the core of its caller, who has nothing to do there meanwhile. The
// two then take turns on one warm core, where waking an idle one would take 50 us each way. The
// caller names that core, so it counts only if Linux would let the caller's own threads run there.
class Follower {
 public:
  explicit Follower(const cpu_set_t& clients) { CPU_AND(&followed_, &clients, &permitted_); }

  // Follow returns the core to which the thread now keeps, if any.
  std::optional<int> Follow(CpuThread& words) {
    const int core = words.core;
    const bool may = core >= 0 && core < CPU_SETSIZE && CPU_ISSET(core, &followed_);
    if (const int wanted = may ? core : kAny; wanted != std::exchange(core_, wanted)) {
      cpu_set_t one = {};
      if (may) CPU_SET(core, &one);
      const bool moved = sched_setaffinity(0, sizeof(one), may ? &one : &permitted_) == 0;
      home_ = may && moved ? std::optional(core) : std::nullopt;
      words.home = home_ ? core + 1 : 0;
    }
    return home_;
  }

 private:
  static constexpr int kAny = -1;

  const cpu_set_t permitted_ = ProcessCores();
  cpu_set_t followed_ = {};
  int core_ = kAny;
  std::optional<int> home_;
};

void SetState(CpuThread& words, CpuThread::State state) {
  if (words.state.exchange(state) == CpuThread::kAskedByASleeper) {
    FutexWakeAll(words.state, Sharing::kOtherProcesses);
  }
}

// A client that could change its input meanwhile would get the key: Ed25519 reads its message
// twice, and the Chinese remainders their block.
WipedBytes CopyInput(Channel& channel, uint32_t slot, size_t length) {
  WipedBytes input(length);
  std::ranges::copy(channel.DataOf(slot, length), input.begin());
  if (length > kBufferBytes) madvise(channel.large_buffer, kLargeBufferBytes, MADV_REMOVE);
  return input;
}

// The slot is hostile: the request is copied, and only a finished result is written there.
void Work(Session& session, const Slot& slot, uint32_t index) try {
  const std::shared_ptr<const Grant> grant = session.GrantOf(slot.key);
  if (!grant) return session.WriteAnswer(index, Outcome::kRefused);
  const std::shared_ptr<const PrivateKey> key = grant->Open();
  if (!key) return session.WriteAnswer(index, Outcome::kNotHeld);

  // One byte too many is enough for the check to refuse it.
  const size_t length =
      std::min<size_t>({slot.length.load(), key->scheme().longest_input + 1, kLargeBufferBytes});
  const WipedBytes input = CopyInput(*session.channel(), index, length);
  const Request request = {slot.operation, slot.variant, input};
  if (const Outcome outcome = grant->Check(*key, request); outcome != Outcome::kDone) {
    return session.WriteAnswer(index, outcome);
  }
  WipedBytes output(key->scheme().longest_output);
  const PrivateKey::Result result = key->Run(request, output);
  if (result.outcome != Outcome::kDone) return session.WriteAnswer(index, result.outcome);

  if (Audit* const audit = grant->audit()) {
    AuditLines line;
    grant->Record(request, line);
    if (!audit->Write(line)) return session.WriteAnswer(index, Outcome::kUnrecorded);
  }
  if (!grant->IsCurrent()) return session.WriteAnswer(index, Outcome::kNotHeld);
  session.WriteAnswer(index, Outcome::kDone, std::span(output).first(result.size));
  grant->CountUse(&KeyUses::on_cpu);
} catch (const std::exception&) {
  session.WriteAnswer(index, Outcome::kBusy);
}

void Answer(Session& session, CpuThread& words, std::optional<int> core) {
  const Turns::Turn turn = session.share()->turns.Await(core);
  const Duration start = ThreadCpuTime();
  const uint32_t index = words.slot % kChannelSlots;
  Slot& slot = session.TakeSlot(index);
  Work(session, slot, index);
  slot.state.store(kReturned, std::memory_order_release);
  words.work_ns = (ThreadCpuTime() - start).count();
}

void Serve(Session& session, CpuThread& words) {
  Follower follower(session.cores());
  while (!session.ended()) {
    if (words.state == CpuThread::kIdle) {
      FutexWait(words.state, CpuThread::kIdle, Clock::now() + kLongestSleep,
                Sharing::kOtherProcesses);
      continue;
    }
    Answer(session, words, follower.Follow(words));
    SetState(words, CpuThread::kIdle);
  }
}

}  // namespace

void CpuExecutor::StartThread(const std::shared_ptr<Session>& session, uint32_t index,
                              bool is_spare) {
  if (index >= kCpuThreads || asked_for_[index]) {
    throw ProtocolError("it asked for a thread that it may not have");
  }
  asked_for_.set(index);
  CpuThread& words = session->channel()->threads[index];
  const int most = is_spare ? kThreadsForSpares : kThreadsForSpeed;
  if (index != 0 && session->share()->threads >= most) return SetState(words, CpuThread::kAbsent);
  try {
    auto charge = std::make_shared<Charge>(session->share(), &UserShare::threads);
    const auto body = [session, &words, charge] {
      Serve(*session, words);
      OPENSSL_thread_stop();
    };
    gpussl::StartThread("gpussl-key", body, kTimeSlice).detach();
  } catch (const std::exception& error) {
    SetState(words, CpuThread::kAbsent);
    LogEvent("resources", std::string("cannot start a thread for held keys: ") + error.what());
  }
}

void CpuExecutor::Dismiss(Session& session) const {
  for (uint32_t index = 0; index < kCpuThreads; ++index) {
    if (asked_for_[index]) {
      FutexWakeAll(session.channel()->threads[index].state, Sharing::kOtherProcesses);
    }
  }
}

}  // namespace gpussl
