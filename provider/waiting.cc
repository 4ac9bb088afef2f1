#include "provider/waiting.h"

#include "batching/calls/client/process.h"
#include "batching/common/system/alarm.h"

namespace gpussl {
namespace {

// What gpussl keeps in an application's wait context. Event loops such as HAProxy's need each
// context to have a descriptor of its own, open until the context is freed.
//
// An application may free the context and never resume its job, so a paused call lives here and not
// on the job's stack.
struct Waiter : InOpenSslHeap {
  Alarm alarm;
  const uint64_t process = Process::Current().serial();  // No other may use the alarm.
  Time last_check;
  std::unique_ptr<Call> paused;  // Destroyed before the alarm.
};

thread_local int paused_here = 0;  // Only a hint: a job may never be resumed, or on another thread.

// A loop that is waiting on our descriptors does not close them, so a busy one is spared most of
// these system calls.
bool IsAlarmOpen(Waiter& waiter) {
  const Time now = CoarseNow();
  if (paused_here > 0 && now - waiter.last_check < 100ms) return true;
  if (!waiter.alarm.IsOpen()) return false;
  waiter.last_check = now;
  return true;
}

// A job may be resumed on another thread, whose count has another address.
[[gnu::noinline]] void CountPaused(int change) { paused_here += change; }

constexpr char kWaiterKey = 0;  // Its address names our entry.

void FreeWaiter(ASYNC_WAIT_CTX* /*context*/, const void* /*key*/, OSSL_ASYNC_FD /*fd*/,
                void* data) noexcept try {
  const Guest guest;
  auto* const waiter = static_cast<Waiter*>(data);
  // Where OpenSSL's heap is shared, the call may be in another worker's memory.
  if (waiter->paused && !Process::Current().HasMemoryOf(waiter->process)) {
    std::ignore = waiter->paused.release();
  }
  delete waiter;
} catch (const std::bad_alloc&) {
  // A forked child that cannot get memory leaves its parent's waiter alone.
}

Waiter* FindWaiter(ASYNC_WAIT_CTX* context) {
  OSSL_ASYNC_FD fd = -1;
  void* waiter = nullptr;
  ASYNC_WAIT_CTX_get_fd(context, &kWaiterKey, &fd, &waiter);
  return static_cast<Waiter*>(waiter);
}

void Register(ASYNC_WAIT_CTX* context, std::unique_ptr<Waiter> waiter) {
  if (ASYNC_WAIT_CTX_set_wait_fd(context, &kWaiterKey, waiter->alarm.fd(), waiter.get(),
                                 FreeWaiter) != 1) {
    throw std::bad_alloc();
  }
  [[maybe_unused]] const Waiter* const freed_with_the_context = waiter.release();
}

}  // namespace

// A job waits as a thread would if its alarm is not its own: jobs share a context, or a fork has.
ASYNC_WAIT_CTX* PausableContext() {
  ASYNC_JOB* const job = ASYNC_get_current_job();
  ASYNC_WAIT_CTX* const context = job != nullptr ? ASYNC_get_wait_ctx(job) : nullptr;
  if (context == nullptr) return nullptr;
  const Waiter* const waiter = FindWaiter(context);
  if (waiter == nullptr) return context;
  return !waiter->paused && Process::IsCurrent(waiter->process) ? context : nullptr;
}

// An event loop learns of a descriptor only at a pause, and HAProxy aborts if it closes a context
// with one that it never learnt of. So a descriptor is added only when a pause is certain.
bool SubmitAndPause(ASYNC_WAIT_CTX* context, std::unique_ptr<Call>& call, Guest& guest,
                    const std::function<bool(const Alarm*)>& submit) {
  std::unique_ptr<Waiter> fresh;
  Waiter* waiter = FindWaiter(context);
  if (waiter == nullptr) waiter = (fresh = std::make_unique<Waiter>()).get();
  if (!IsAlarmOpen(*waiter)) {
    call->Decline(CpuReason::kNoDescriptor);
    return false;
  }
  if (!submit(&waiter->alarm)) return false;
  waiter->paused = std::move(call);
  if (fresh) Register(context, std::move(fresh));

  // An application may resume a job at any time, so each resumption only prompts a look.
  do {
    guest.Release();
    CountPaused(1);
    ASYNC_pause_job();
    CountPaused(-1);
    guest.Hold();
  } while (!waiter->paused->IsOver());
  call = std::move(waiter->paused);
  return true;
}

}  // namespace gpussl
