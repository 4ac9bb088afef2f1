#include "batching/calls/client/link.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "batching/calls/channel/advice.h"
#include "batching/calls/channel/messages.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

constexpr Duration kSilentDaemon = 2s;

std::optional<CpuReason> FailureOf(Outcome outcome) {
  switch (outcome) {
    case Outcome::kDone:
      return std::nullopt;
    case Outcome::kFailedCheck:
      return CpuReason::kFailedCheck;
    case Outcome::kKeyInvalid:
      return CpuReason::kKeyInvalid;
    case Outcome::kKeyLimit:
      return CpuReason::kKeyLimit;
    case Outcome::kNotHeld:
      return CpuReason::kKeyChanged;
    case Outcome::kBusy:
      return CpuReason::kOverflow;
    case Outcome::kBadInput:
      return CpuReason::kBadInput;
    default:
      return CpuReason::kDeviceError;
  }
}

}  // namespace

// A Link is large, and is replaced whenever the daemon restarts. glibc's aligned allocation cannot
// fit a block into the hole that its twin has left, so the program's heap would grow each time.
std::shared_ptr<Link> Link::Make(Ends ends, const Target& target) {
  size_t room = sizeof(Link) + alignof(Link);
  const auto bytes = std::make_shared<std::vector<std::byte>>(room);
  void* place = bytes->data();
  std::align(alignof(Link), sizeof(Link), place, room);
  return {new (place) Link(std::move(ends), target), [bytes](Link* link) { link->~Link(); }};
}

Link::Link(Ends ends, const Target& target)
    : ends_(std::move(ends)),
      deadline_(target.deadline),
      slots_(ends_.channel),
      cpu_threads_(ends_.channel, ends_.line, target.key_wait) {}

bool Link::IsLost() {
  if (ends_.line != nullptr && !lost_ && ends_.line->IsHungUp()) lost_ = true;
  return lost_;
}

// Silence is the time since the daemon last showed that it runs.
Duration Link::Silence(Time now) const {
  return ends_.line != nullptr ? now - OnOurClock(board().heartbeat_ns) : 0s;
}

std::optional<CpuReason> Link::WhyUnavailable(Time now) {
  if (lost_) return CpuReason::kNoDaemon;
  if (ends_.why_no_device) return ends_.why_no_device;
  switch (board().state.load()) {
    case DeviceState::kReady:
      break;
    case DeviceState::kStarting:
      return CpuReason::kStarting;
    case DeviceState::kFailed:
      return CpuReason::kDeviceError;
    default:
      return ends_.line != nullptr ? CpuReason::kNoDaemon : CpuReason::kNoDevice;
  }
  if (Silence(now) > kSilentDaemon) return CpuReason::kNoDaemon;
  // One caller has waited in vain, and that spares the others.
  if (slots_.HasOverdue()) return CpuReason::kStalled;
  return std::nullopt;
}

std::optional<CpuReason> Link::WhyNoKernels(const Scheme& scheme, Time now, Time deadline) {
  if (board().latency_ns[scheme.index()] != 0) return std::nullopt;
  const std::atomic<DeviceState>& state = board().family_state[scheme.kernel_family];
  std::atomic<Time>& next_asking = next_asking_[scheme.kernel_family];
  if (Time due = next_asking; now >= due && next_asking.compare_exchange_strong(due, now + 1s)) {
    Push(Command::kStartKernels, static_cast<uint32_t>(scheme.index()));
  }
  for (; state == DeviceState::kStarting && now < deadline; now = Clock::now()) {
    AwaitStart(state, std::min(now + 100ms, deadline), sharing());
    if (IsLost() || Silence(Clock::now()) > kSilentDaemon) return CpuReason::kNoDaemon;
  }
  const DeviceState found = state;
  if (found == DeviceState::kStarting) return CpuReason::kStarting;
  if (found != DeviceState::kReady) return CpuReason::kDeviceError;
  // A daemon of an earlier release may lack this size.
  return board().latency_ns[scheme.index()] != 0 ? std::nullopt
                                                 : std::optional(CpuReason::kNoKernel);
}

// Allowance is the longest that an answer should take. It is that for the largest keys, since those
// may be ahead in the queue.
Duration Link::Allowance() const {
  constexpr int kMargin = 4;
  const uint32_t ahead = in_flight() + board().backlog.load(std::memory_order_relaxed);
  constexpr Duration kKeySetUp = 1ms;
  return kKeySetUp * slots_.orphans() +
         kMargin * SlowestLatency(board()) * (1 + ahead / board().width);
}

void Link::Push(Command command, uint32_t index) {
  // Sequentially consistent: either the scheduler sees the entry or this sees that it sleeps.
  ends_.channel.ring[next_entry_++ % kRingEntries] = RingEntry(command, index);
  if (board().sleeping == 0) return;
  if (ends_.line == nullptr) return WakeEmbeddedScheduler(board());
  const int doorbell = ends_.line->doorbell.get();
  if (doorbell < 0 || eventfd_write(doorbell, 1) != 0) lost_ = true;
}

std::variant<uint32_t, CpuReason> Link::HandleOf(const Key& key, const DeviceKey& source) {
  std::optional<HandleTable::Binding> known = handles_.Find(key.id());
  if (known && !known->Has(HandleTable::kMustLoad)) return known->handle;
  const std::lock_guard lock(keys_mutex_);
  known = handles_.Find(key.id());
  if (known && !known->Has(HandleTable::kMustLoad)) return known->handle;

  const std::optional<uint32_t> handle = known ? known->handle : handles_.NextHandle();
  if (!handle) return CpuReason::kKeyLimit;
  const std::optional<uint32_t> index = slots_.Take();
  if (!index) return CpuReason::kOverflow;

  Slot& slot = ends_.channel.slots[*index];
  source.write(slots_.InputOf(*index, source.bytes));
  slot.key.store(*handle, std::memory_order_relaxed);
  slot.variant.store(static_cast<uint32_t>(key.scheme().index()), std::memory_order_relaxed);
  slot.state.store(kAbandoned, std::memory_order_relaxed);
  Push(known ? Command::kRetryKey : Command::kLoadKey, *index);
  slots_.FreeWhenReturned(*index, /*overdue=*/false);
  // The ring puts every use of it after the load.
  if (known) {
    handles_.Clear(key.id(), HandleTable::kMustLoad);
  } else {
    handles_.Bind(key.id(), HandleTable::kOnDevice);
  }
  return *handle;
}

void Link::Learn(Key& key, const Answer& answer) {
  if (answer.outcome == Outcome::kDone || answer.outcome == Outcome::kFailedCheck) {
    key.RecordCheck(answer.outcome == Outcome::kDone);
  }
  // The scheduler tries a held key again by itself.
  const Outcome wants_load = key.is_held() ? Outcome::kNotHeld : Outcome::kKeyLimit;
  if (answer.outcome == wants_load) OfferAgain(key);
}

void Link::Forget(const Key& key) {
  const std::lock_guard lock(keys_mutex_);
  const std::optional<HandleTable::Binding> known = handles_.Find(key.id());
  if (!known) return;
  if (known->Has(HandleTable::kOnDevice)) Push(Command::kDropKey, known->handle);
  handles_.Unbind(key.id());
}

Link::Submission Link::Submit(const Key& key, const DeviceKey& source, const Request& request,
                              const Alarm* alarm, Time now) {
  const std::variant<uint32_t, CpuReason> handle = HandleOf(key, source);
  if (const auto* reason = std::get_if<CpuReason>(&handle)) return *reason;
  const Submission reserved = Reserve(alarm, now);
  if (const auto* ticket = std::get_if<Ticket>(&reserved)) {
    PutRequest(ticket->slot, std::get<uint32_t>(handle), request);
    Send(*ticket, Command::kRequest);
  }
  return reserved;
}

Link::Submission Link::Submit(const Key& key, const Request& request, const Alarm* alarm, Time now,
                              bool is_awaited) {
  const std::optional<HandleTable::Binding> known = handles_.Find(key.id());
  if (!known || known->Has(HandleTable::kMustLoad) || known->Has(HandleTable::kNotHere)) {
    return CpuReason::kKeyChanged;
  }
  if (request.input.size() > std::min(key.scheme().longest_input, kBufferBytes)) {
    return CpuReason::kBadInput;
  }
  const Submission reserved = Reserve(alarm, now);
  if (const auto* ticket = std::get_if<Ticket>(&reserved)) {
    if (!known->Has(HandleTable::kOnDevice)) handles_.Set(key.id(), HandleTable::kOnDevice);
    PutRequest(ticket->slot, known->handle, request);
    Send(*ticket, Command::kRequest, is_awaited);
  }
  return reserved;
}

Link::Submission Link::Submit(const BulkRequest& request, std::span<const uint8_t> input,
                              const Alarm* alarm, Time now) {
  const Submission reserved = Reserve(alarm, now);
  if (const auto* ticket = std::get_if<Ticket>(&reserved)) {
    SlotOf(*ticket).bulk = request;
    std::ranges::copy(input, slots_.BufferOf(ticket->slot, input.size()).begin());
    Send(*ticket, Command::kBulk);
  }
  return reserved;
}

void Link::PutRequest(uint32_t index, uint32_t handle, const Request& request) {
  Slot& slot = ends_.channel.slots[index];
  slot.key.store(handle, std::memory_order_relaxed);
  slot.operation.store(request.operation, std::memory_order_relaxed);
  slot.variant.store(request.variant, std::memory_order_relaxed);
  std::ranges::copy(request.input, slots_.InputOf(index, request.input.size()).begin());
}

Link::Submission Link::Reserve(const Alarm* alarm, Time now) {
  const std::optional<uint32_t> index = alarm != nullptr ? slots_.TakeForJob() : slots_.Take();
  if (!index) return CpuReason::kOverflow;
  const Duration allowance = Allowance();
  const Time deadline = now + deadline_ + allowance;
  // A busy event loop resumes a job long after its answer, and each look would interrupt the loop.
  const Duration between_looks =
      std::clamp<Duration>(allowance, alarm != nullptr ? 25ms : 5ms, 100ms);
  const Time first_look =
      ends_.line != nullptr ? std::min(now + between_looks, deadline) : deadline;
  if (alarm == nullptr) return Ticket{*index, deadline, alarm, first_look, between_looks};

  if (!alarm->Set(first_look)) {
    slots_.Free(*index);
    return CpuReason::kNoDescriptor;
  }
  const int fd = alarm->fd();
  if (ends_.line != nullptr &&
      !SendMessage(ends_.line->alarms.get(), AlarmMessage{*index}, {&fd, 1})) {
    const bool full = errno == EAGAIN || errno == ETOOMANYREFS;
    alarm->Clear();
    slots_.Free(*index);
    return full ? CpuReason::kOverflow : CpuReason::kNoDaemon;
  }
  return Ticket{*index, deadline, alarm, first_look, between_looks};
}

void Link::Send(const Ticket& ticket, Command command, bool is_awaited) {
  Slot& slot = SlotOf(ticket);
  slot.alarm.store(ticket.alarm != nullptr ? ticket.alarm->fd() : -1, std::memory_order_relaxed);
  slot.polling_on.store(is_awaited ? 0 : Slot::kBusyElsewhere, std::memory_order_relaxed);
  slot.state.store(kWaiting, std::memory_order_relaxed);
  Push(command, ticket.slot);
}

bool Link::IsOver(Ticket& ticket) {
  const auto is_answered = [&] {
    const uint32_t state = SlotOf(ticket).state;
    // Leaving before the alarm has rung would let it ring with no job to resume.
    return state == kReturned || (state == kRinging && ticket.alarm->IsRinging());
  };
  if (is_answered() || lost_) return true;
  const Time now = Clock::now();
  if (now < ticket.next_look) return false;
  if (now >= ticket.deadline || IsLost()) return true;
  // The allowance is for a device that works, and is long if that device seemed slow.
  if (!ticket.is_remote && Silence(now) > std::max(deadline_, kSilentDaemon)) return true;
  ticket.next_look = std::min(now + ticket.between_looks, ticket.deadline);
  if (ticket.alarm == nullptr) return false;
  if (!ticket.alarm->IsOpen() || !ticket.alarm->Set(ticket.next_look)) return true;
  return is_answered();  // Setting the alarm undoes a ring that has just come.
}

bool Link::HasMoreCallersThan(int cores) const {
  return in_flight() > static_cast<uint32_t>(cores) ||
         board().contending_callers.load(std::memory_order_relaxed) >
             board().contended_cores.load(std::memory_order_relaxed);
}

bool Link::Poll(const Ticket& ticket, Time until) {
  // The scheduler may share this core, and its visits are shorter.
  constexpr Duration kLongAbsence = 150us;
  Slot& slot = SlotOf(ticket);
  slot.polling_on = sched_getcpu() + 1;
  bool displaced = false;
  for (Time now = Clock::now(); slot.state == kWaiting && now < until && !displaced;) {
    sched_yield();
    const Time before = std::exchange(now, Clock::now());
    displaced = now - before > kLongAbsence;
  }
  // Sequentially consistent: either the scheduler sees this and wakes the caller, or the sleep that
  // follows sees the answer.
  if (slot.state == kWaiting) slot.polling_on = 0;
  return !displaced;
}

void Link::SleepUntilOver(Ticket& ticket, Time expected) {
  // A core that has idled for long takes 50 us or more to wake, from a deep state or from the
  // hypervisor. Where cores are likely to idle, a first sleep ends early and takes that delay out
  // of the way.
  constexpr Duration kEarly = 160us;
  constexpr uint32_t kFewInFlight = 24;
  const std::atomic<uint32_t>& state = SlotOf(ticket).state;
  // Sequentially consistent, as in Poll.
  if (SlotOf(ticket).polling_on == Slot::kBusyElsewhere) SlotOf(ticket).polling_on = 0;
  if (const Time early = std::min(expected - kEarly, ticket.next_look);
      state == kWaiting && Clock::now() < early &&
      board().backlog.load(std::memory_order_relaxed) < kFewInFlight &&
      board().cores_are_full.load(std::memory_order_relaxed) == 0) {
    FutexWait(state, kWaiting, early, sharing());
  }
  while (!IsOver(ticket)) FutexWait(state, kWaiting, ticket.next_look, sharing());
}

Link::Answer Link::ReadAnswer(uint32_t index, std::span<uint8_t> output) const {
  const Slot& slot = ends_.channel.slots[index];
  const size_t size = slot.output_length;
  const bool fits = size <= std::min(output.size(), kBufferBytes);
  const Outcome outcome =
      slot.outcome == Outcome::kDone && !fits ? Outcome::kBadInput : slot.outcome;
  if (outcome != Outcome::kDone) return {FailureOf(outcome), outcome};
  std::ranges::copy(ends_.channel.DataOf(index, size), output.begin());
  return {std::nullopt, outcome, size, slot.batch, OnOurClock(slot.answered_ns)};
}

std::string Link::TextIn(uint32_t index) const {
  const size_t size = std::min<size_t>(ends_.channel.slots[index].output_length, kBufferBytes);
  const std::span<const uint8_t> bytes = ends_.channel.DataOf(index, size);
  return {bytes.begin(), bytes.end()};
}

Link::Answer Link::Collect(const Ticket& ticket, std::span<uint8_t> output, bulk::Chain* chain) {
  Slot& slot = SlotOf(ticket);
  const uint32_t state = slot.state;
  if (state != kReturned && (state != kRinging || Clock::now() >= ticket.deadline)) {
    if (ticket.is_remote) lost_ = true;  // A relay that runs keeps its own deadline.
    Abandon(ticket, /*overdue=*/true);
    return {lost_ ? CpuReason::kNoDaemon : CpuReason::kDeadline};
  }
  Answer answer = ReadAnswer(ticket.slot, output);
  answer.is_remote = ticket.is_remote;
  if (ticket.is_remote && slot.outcome != Outcome::kDone) answer.cause = TextIn(ticket.slot);
  if (!answer.failure && chain != nullptr) {
    std::copy_n(ends_.channel.buffers[ticket.slot], output.size(), output.begin());
    *chain = slot.bulk.chain;
  }
  if (ticket.alarm != nullptr) ticket.alarm->Clear();
  if (slot.state == kReturned) {
    slots_.Free(ticket.slot);
  } else {
    slots_.WipeData(ticket.slot);
    slots_.FreeWhenReturned(ticket.slot, /*overdue=*/false);
  }
  return answer;
}

void Link::Abandon(const Ticket& ticket, bool overdue) {
  std::atomic<uint32_t>& state = SlotOf(ticket).state;
  uint32_t found = kWaiting;
  if (!state.compare_exchange_strong(found, kAbandoned)) {
    // An embedded scheduler rings the caller's own descriptor, which must stay open until it has.
    // The daemon has a copy, and may be stopped.
    const Time give_up = ends_.line == nullptr ? Time::max() : Clock::now() + 10ms;
    while (state == kRinging && Clock::now() < give_up) std::this_thread::sleep_for(10us);
  }
  if (ticket.alarm != nullptr) ticket.alarm->Clear();
  if (state == kReturned) {
    slots_.Free(ticket.slot);
  } else {
    slots_.FreeWhenReturned(ticket.slot, overdue);
  }
}

}  // namespace gpussl
