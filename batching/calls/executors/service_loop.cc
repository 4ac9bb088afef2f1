#include "batching/calls/executors/service_loop.h"

#include <poll.h>

#include <algorithm>
#include <string>

#include "batching/common/system/event_log.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

// A client may have this many device widths of requests admitted, or the tuned saturating batch if
// that is more. That fills the device, and bounds how long one client's flood delays the others.
constexpr uint32_t kWidthsPerClient = 16;
constexpr int kRequestsPerVisit = 128;

// The thread polls for this long before and after a launch should end, and after an answer, whose
// caller often has another request. A sleep and a wake-up would cost as much.
constexpr Duration kPollBeforeDue = 15us;
constexpr Duration kPollAfterDue = 30us;
constexpr Duration kPollAfterAnswer = 60us;
// On cores that callers are waiting for it never polls, and while there is work in flight it
// answers no doorbell. It looks this often instead, so that one wake-up and one launch serve
// several.
constexpr Duration kNapOnFullCores = 200us;
constexpr Duration kLongestFirstSleep = 1200us;
// An idle core takes 50 us or more to wake. While callers poll, the thread keeps its own from going
// that deep, by sleeping only briefly.
constexpr Duration kDoze = 120us;
constexpr Duration kPollersMemory = 5ms;
// A program that starts a thread for each connection may have none for a moment.
constexpr Duration kLingerWithoutCallers = 500ms;

uint32_t ClientShare(const Board& board, const SigningKernels& kernels) {
  uint32_t share = kWidthsPerClient * board.width;
  for (const auto& kernel : kernels) {
    if (kernel) share = std::max(share, kernel->SaturatingBatch());
  }
  return share;
}

void Store(std::atomic<uint32_t>& word, size_t value) {
  // Readers keep the cache line while the value stays.
  const auto narrow = static_cast<uint32_t>(value);
  if (word.load(std::memory_order_relaxed) != narrow) word.store(narrow, std::memory_order_relaxed);
}

}  // namespace

ServiceLoop::ServiceLoop(SchedulerShared& shared, Device& device, const Tuning& tuning)
    : shared_(shared),
      board_(*shared.board),
      kernels_(KernelsOf(device, tuning)),
      starter_(shared, device.processors),
      client_share_(ClientShare(board_, kernels_)),
      signing_(kernels_.size()),
      bulk_(*device.bulk, answered_) {
  AddLaunchers();
}

void ServiceLoop::AddLaunchers() {
  for (int family = 0; family < std::ssize(kernels_); ++family) {
    if (!kernels_[family] || signing_[family]) continue;
    signing_[family] = std::make_unique<SigningLauncher>(*kernels_[family], family, board_,
                                                         shared_.counters, answered_);
    if (!failed_ && !stopping_) shared_.SetFamilyState(family, DeviceState::kReady);
  }
}

size_t ServiceLoop::queued() const {
  size_t count = bulk_.queued();
  for (const auto& launcher : signing_) count += launcher ? launcher->queued() : 0;
  return count;
}

size_t ServiceLoop::backlog() const {
  size_t count = queued() + bulk_.running();
  for (const auto& launcher : signing_) count += launcher ? launcher->running() : 0;
  return count;
}

void ServiceLoop::Run() {
  for (;;) {
    const Time now = Clock::now();
    stopping_ = shared_.stopping;
    if (stopping_) shared_.SetState(DeviceState::kStopped);
    bool worked = true;
    try {
      worked = Turn(now);
    } catch (const DeviceError& error) {
      if (!std::exchange(failed_, true)) Say(std::string(error.what()) + "; the CPU takes over");
      shared_.SetState(DeviceState::kFailed, error.what());
      EachLauncher([](auto& launcher) { launcher.FailAll(); });
    }
    Publish(now);
    if (worked) continue;
    if (stopping_ && backlog() == 0) return;
    Rest(now);
  }
}

bool ServiceLoop::Turn(Time now) {
  if (shared_.has_arrivals) AcceptArrivals();
  if (starter_.has_news()) {
    starter_.Collect(kernels_);
    AddLaunchers();
  }
  if (shared_.has_stale_grants && shared_.has_stale_grants.exchange(false)) {
    for (const std::shared_ptr<Endpoint>& endpoint : endpoints_) endpoint->DropStale(kernels_);
  }
  bool worked = Admit(now);
  EachLauncher([&](auto& launcher) {
    if (!launcher.Launch(now)) return;
    last_launch_ = now;
    worked = true;
  });
  EachLauncher([now](auto& launcher) { launcher.Collect(now); });
  if (!answered_.empty()) {
    NotePollers(now);
    wakers_.Wake(answered_);
    last_answer_ = Clock::now();
    worked = true;
  }
  if (shared_.poller && now >= next_alarm_read_) ReadAlarms(*shared_.poller);
  if (std::exchange(some_ended_, false)) {
    std::erase_if(endpoints_, [](const auto& endpoint) { return endpoint->ended(); });
  }
  return WipeOneUnusedKey() || worked;
}

bool ServiceLoop::WipeOneUnusedKey() {
  return !failed_ && std::ranges::any_of(kernels_, [](const auto& kernel) {
    return kernel && kernel->WipeOneUnused();
  });
}

bool ServiceLoop::MayAdmitFrom(const Endpoint& endpoint) const {
  return endpoint.HasCommand() && endpoint.unanswered() < client_share_ && !endpoint.ended();
}

bool ServiceLoop::Admit(Time now) {
  bool worked = false;
  for (const std::shared_ptr<Endpoint>& endpoint : endpoints_) {
    try {
      worked |= AdmitFrom(*endpoint, now);
    } catch (const ProtocolError& error) {
      End(*endpoint, error.what());
    }
  }
  return worked;
}

bool ServiceLoop::AdmitFrom(Endpoint& endpoint, Time now) {
  int steps = 0;
  while (steps < kRequestsPerVisit && MayAdmitFrom(endpoint)) {
    ++steps;
    Pending request;
    const Endpoint::Progress progress = endpoint.Step(kernels_, now, request);
    if (progress.has_request) Dispatch(std::move(request));
    if (progress.wanted_family != Scheme::kNoKernel && !failed_ && !stopping_) {
      starter_.Start(progress.wanted_family, now);
    }
    if (progress.stored_a_key) break;  // The others get a turn.
  }
  return steps != 0;
}

void ServiceLoop::Dispatch(Pending&& request) {
  if (request.scheme != nullptr) {
    SigningLauncher& launcher = *signing_[request.scheme->kernel_family];
    return failed_ ? launcher.Refuse(std::move(request), Outcome::kDeviceError)
                   : launcher.Queue(std::move(request));
  }
  if (request.bulk && !failed_) return bulk_.Queue(std::move(request));
  request.endpoint->WriteAnswer(request, failed_ ? Outcome::kDeviceError : request.refusal);
  answered_.push_back(std::move(request));
}

void ServiceLoop::AcceptArrivals() {
  const std::lock_guard lock(shared_.mutex);
  shared_.has_arrivals = false;
  std::optional<EpollSet<Endpoint>>& poller = shared_.poller;
  for (std::shared_ptr<Endpoint>& arrival : std::exchange(shared_.arrivals, {})) {
    Endpoint& endpoint = *endpoints_.emplace_back(std::move(arrival));
    const Session& session = endpoint.session();
    // Doorbells are edge-triggered and never read, since a client could make a read block.
    if (poller && session.socket() &&
        (!poller->Add(session.doorbell(), EPOLLIN | EPOLLET, nullptr) ||
         !poller->Add(session.alarms(), EPOLLIN, &endpoint))) {
      End(endpoint);
    }
  }
}

void ServiceLoop::ReadAlarms(EpollSet<Endpoint>& poller) {
  poller.VisitReady([this](Endpoint& endpoint) {
    try {
      if (!endpoint.ReadAlarms()) End(endpoint);
    } catch (const ProtocolError& error) {
      End(endpoint, error.what());
    }
  });
  next_alarm_read_ = Clock::now() + 1ms;
}

void ServiceLoop::End(Endpoint& endpoint, const char* offence) {
  const Session& session = endpoint.session();
  if (offence != nullptr && !session.ended()) {
    shared_.expelled.Add();
    const pid_t pid = session.socket() ? PeerOf(session.socket()).pid : getpid();
    LogEvent("protocol", "ended a client (" + PidInWords(pid) + "): " + offence);
  }
  if (shared_.poller) {
    shared_.poller->Remove(session.doorbell());
    shared_.poller->Remove(session.alarms());
  }
  endpoint.End(kernels_);
  some_ended_ = true;
}

void ServiceLoop::Publish(Time now) {
  // A backlog that has just begun has had no time to make progress.
  const bool fresh = backlog() == 0 || board_.backlog.load(std::memory_order_relaxed) == 0;
  if (fresh || last_answer_ >= now) {
    shared_.last_progress_ns.store(ToNanos(now), std::memory_order_relaxed);
  }
  Store(board_.backlog, backlog());
  Store(shared_.queued, queued());
  size_t keys = 0;
  for (const auto& kernel : kernels_) keys += kernel ? kernel->key_count() : 0;
  Store(shared_.keys, keys);
}

void ServiceLoop::NotePollers(Time now) {
  const int here = sched_getcpu();
  for (const Caller& caller : answered_) {
    const int core = caller.endpoint->PollingCoreOf(caller.slot);
    if (core >= 0) last_poller_ = now;
    if (core == here) last_poller_here_ = now;
  }
}

// Kernels take a known time, so the thread sleeps through most of it and needs no interrupt.
void ServiceLoop::Rest(Time now) {
  // Callers that poll fill their cores too, but each has nothing else to do until it is answered.
  const bool has_pollers = now < last_poller_ + kPollersMemory;
  const bool full = !has_pollers && board_.cores_are_full.load(std::memory_order_relaxed) != 0;
  const bool has_own_core = !full && now >= last_poller_here_ + kPollersMemory;
  if (has_own_core && now < last_answer_ + kPollAfterAnswer) return;
  if (backlog() == 0) return has_own_core && has_pollers ? Sleep(kDoze) : Idle(now);

  Time next = Time::max();
  EachLauncher([&next](const auto& launcher) { next = std::min(next, launcher.NextEvent()); });
  const Duration early = next - now;
  // The later a launch is, the less a prompt look gains.
  const Duration backoff = std::min<Duration>(-early / 8, 20ms);
  // An estimate may be far too long, and only a look before it is over can show that.
  const Duration longest = std::max<Duration>((now - last_launch_) / 4, kLongestFirstSleep);
  if (full) {
    return std::this_thread::sleep_for(
        std::max({std::min(early / 4, longest), backoff, kNapOnFullCores}));
  }
  if (early > oversleep_ + 2 * kPollBeforeDue) {
    return Sleep(std::min(early - oversleep_ - kPollBeforeDue, longest));
  }
  if (-early > kPollAfterDue && backoff > oversleep_) Sleep(backoff);
}

void ServiceLoop::Idle(Time now) {
  if (!IsDeserted()) {
    deserted_since_.reset();
    return Sleep(std::nullopt);
  }
  deserted_since_ = std::max(deserted_since_.value_or(now), last_answer_);
  const Duration left = *deserted_since_ + kLingerWithoutCallers - now;
  if (left > 0ns) return Sleep(left);
  shared_.stopping = true;
}

// ReadAlarms may have taken the wake-up that announced any of these.
bool ServiceLoop::HasNews() const {
  return shared_.has_arrivals || starter_.has_news() || shared_.has_stale_grants ||
         shared_.stopping != stopping_ || (backlog() == 0 && !deserted_since_ && IsDeserted()) ||
         std::ranges::any_of(endpoints_, [this](const auto& each) { return MayAdmitFrom(*each); });
}

void ServiceLoop::Sleep(std::optional<Duration> limit) {
  // Either the bringer of news sees this flag afterwards, or the check below sees the news.
  board_.sleeping = 1;
  if (!HasNews()) {
    const Time start = Clock::now();
    bool woken = false;
    if (shared_.poller) {
      const timespec timeout = ToTimespec(limit.value_or(0ns));
      pollfd poller = {.fd = shared_.poller->fd(), .events = POLLIN};
      woken = ppoll(&poller, 1, limit ? &timeout : nullptr, nullptr) != 0;
    } else {
      FutexWait(board_.sleeping, 1, limit ? start + *limit : Time::max(), Sharing::kThisProcess);
      woken = board_.sleeping == 0;
    }
    if (woken) {
      next_alarm_read_ = {};
    } else if (limit) {
      oversleep_ +=
          (std::clamp<Duration>(Clock::now() - start - *limit, 0us, 100us) - oversleep_) / 8;
    }
  }
  board_.sleeping.store(0, std::memory_order_relaxed);
}

}  // namespace gpussl
