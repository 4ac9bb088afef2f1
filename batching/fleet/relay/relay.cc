// One thread sleeps on the clients' sockets, and sends what they ask. Another sleeps on the
// network, and hands the answers back. So a request wakes one thread on each way.
#include "batching/fleet/relay/relay.h"

#include <poll.h>

#include <mutex>
#include <thread>

#include "batching/calls/daemon/bell.h"
#include "batching/calls/routing/poll_habit.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/say.h"
#include "batching/common/system/threads.h"
#include "batching/fleet/relay/callers.h"
#include "batching/fleet/relay/diagnosis.h"
#include "batching/fleet/relay/dispatcher.h"

namespace gpussl::fleet {
namespace {

constexpr Duration kBusyTick = 10ms;
constexpr Duration kIdleTick = 100ms;
constexpr Duration kBetweenDiagnoses = 5s;

// An idle core takes 50 us or more to wake. Where cores are to spare and a few callers block, one
// thread sleeps only briefly, and the other polls for an answer that is due soon.
constexpr int kCoresForPolling = 4;
constexpr size_t kFewErrands = 4;
constexpr Duration kDoze = 120us;
constexpr Duration kBlockersMemory = 5ms;
constexpr Duration kLongestPoll = 2ms;
constexpr Duration kLongAbsence = 150us;

// A thread of its own makes one, and may outlive the relay.
struct Inquiry {
  Time begun;
  std::atomic<bool> is_done = false;
  std::string diagnosis;
};

class Relay final : public RemoteExecutor {
 public:
  Relay(const RelayOptions& options, std::shared_ptr<Ledger> ledger)
      : file_(options.identity, Role::kRelay),
        transport_(LoadTransport()),
        dialler_(transport_.make_dialler()),
        callers_(std::move(ledger), std::bind_front(&Relay::Dispatch, this),
                 [bell = bell_] { bell.Ring(); }),
        dispatcher_(options.gateways, transport_, std::bind_front(&Callers::Answer, &callers_),
                    Clock::now()),
        inquiries_(options.gateways.size()) {
    if (!file_.problem().empty()) Say(options.identity + ": " + file_.problem());
    network_ = StartThread("gpussl-remote", [this] { Repeat(&Relay::AttendNetwork); });
    try {
      clients_ = StartThread("gpussl-relay", [this] { Repeat(&Relay::AttendClients); });
    } catch (const std::system_error&) {
      Stop();
      throw;
    }
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() override { Stop(); }

  Descriptor Attach(const std::shared_ptr<Session>& session) override {
    const std::lock_guard lock(mutex_);
    return callers_.Attach(session);
  }

  void Bind(const Session& session, uint32_t handle, const KeyTag& tag, const KeyUser& user,
            std::shared_ptr<const Grant> own) override {
    const std::lock_guard lock(mutex_);
    callers_.Bind(session, handle, tag, user, std::move(own), Clock::now());
  }

  void List(const Session& session, uint32_t slot, const KeyUser& user) override {
    const std::lock_guard lock(mutex_);
    now_ = Clock::now();
    callers_.List(session, slot, user, now_);
    dispatcher_.Flush();
  }

  FleetSide Describe() override {
    const std::lock_guard lock(mutex_);
    FleetSide side;
    file_.Describe(side.end);
    callers_.Describe(side.end);
    dispatcher_.Describe(Clock::now(), side);
    return side;
  }

 private:
  void Stop() {
    is_stopping_ = true;
    bell_.Ring();
    dialler_->Kick();
    for (std::thread* const each : {&network_, &clients_}) {
      if (each->joinable()) each->join();
    }
  }

  void Repeat(void (Relay::*turn)()) {
    while (!is_stopping_) {
      try {
        (this->*turn)();
      } catch (const std::exception& error) {
        LogEvent("resources", std::string("the relay is in trouble: ") + error.what());
        std::this_thread::sleep_for(kBusyTick);
      }
    }
  }

  // The network's thread may be in a long sleep, which the end of a write would cut short.
  void Dispatch(Errand errand) {
    if (!dispatcher_.Add(std::move(errand), now_)) dialler_->Kick();
  }

  void AttendClients() {
    pollfd watched[] = {{callers_.fd(), POLLIN}, {bell_.fd(), POLLIN}};
    const timespec doze = ToTimespec(kDoze);
    const bool dozes = has_spare_cores_ && Clock::now() < last_blocker_ + kBlockersMemory;
    if (ppoll(watched, std::size(watched), dozes ? &doze : nullptr, nullptr) <= 0) return;

    const std::lock_guard lock(mutex_);
    now_ = Clock::now();
    if (watched[1].revents != 0) {
      bell_.Silence();
      dispatcher_.Review(now_);
    }
    if (callers_.Attend(now_) && dispatcher_.size() <= kFewErrands) {
      last_blocker_ = now_;
      const Duration latency = dispatcher_.latency();
      if (has_spare_cores_ && latency < kLongestPoll && habit_.WantsToPoll()) {
        poll_until_ = now_ + 2 * latency + 300us;
      }
    }
    dispatcher_.Flush();
  }

  // Poll returns nothing at `until`, or once another thread has had the core for long.
  std::optional<Event> Poll(Time until, bool& is_displaced) {
    for (Time now = Clock::now(); now < until && !is_displaced;) {
      if (std::optional<Event> event = dialler_->Next(0s)) return event;
      const Time before = Clock::now();
      sched_yield();
      now = Clock::now();
      is_displaced = now - before > kLongAbsence;
    }
    return std::nullopt;
  }

  void AttendNetwork() {
    std::unique_lock lock(mutex_);
    const bool is_busy = dispatcher_.size() != 0;
    const Time poll_until = poll_until_;
    const Time next_tick = last_tick_ + (is_busy ? kBusyTick : kIdleTick);
    lock.unlock();
    const Time start = Clock::now();
    const bool polls = is_busy && start < poll_until;
    bool is_displaced = false;
    std::optional<Event> event =
        polls ? Poll(poll_until, is_displaced) : dialler_->Next(next_tick - start);

    lock.lock();
    now_ = Clock::now();
    if (polls) habit_.Record(is_displaced);
    if (is_displaced) poll_until_ = {};
    if (event) Take(*event);
    if (now_ >= next_tick) Tick();
    dispatcher_.Flush();
  }

  // TLS knows of no revocation, and trusts every branch of a root.
  void Take(Event& event) {
    if (event.kind == Event::Kind::kOpened) {
      std::string problem = file_.identity()->Judge(event.bytes, Role::kGateway).problem;
      if (!problem.empty()) event = {Event::Kind::kClosed, event.stream, std::move(problem)};
    }
    dispatcher_.Take(event, now_);
    Wipe(event.bytes.data(), event.bytes.size());
  }

  void Tick() {
    last_tick_ = now_;
    if (now_ - last_chores_ >= kIdleTick) {
      last_chores_ = now_;
      callers_.Sweep();
      file_.Follow([this] {
        for (Uplink& uplink : dispatcher_.uplinks()) uplink.Redial(now_);
        std::ranges::fill(inquiries_, nullptr);
      });
    }
    for (size_t i = 0; i < inquiries_.size(); ++i) {
      Uplink& uplink = dispatcher_.uplinks()[i];
      uplink.Tick(now_, dispatcher_.size() != 0, *dialler_, file_.identity()->credentials());
      Inquire(uplink, inquiries_[i]);
    }
    dispatcher_.Review(now_);
  }

  void Inquire(Uplink& uplink, std::shared_ptr<Inquiry>& inquiry) {
    if (uplink.is_connected()) inquiry.reset();
    if (!uplink.wants_diagnosis() || (inquiry && !inquiry->is_done)) return;
    if (inquiry) uplink.SetDiagnosis(inquiry->diagnosis);
    if (inquiry && now_ - inquiry->begun < kBetweenDiagnoses) return;
    const auto fresh = std::make_shared<Inquiry>();
    fresh->begun = now_;
    StartThread("gpussl-why", [fresh, address = uplink.address(), identity = file_.identity()] {
      try {
        fresh->diagnosis = Diagnose(address, *identity);
      } catch (const std::bad_alloc&) {
        // gRPC's own words stand.
      }
      fresh->is_done = true;
    }).detach();
    inquiry = fresh;
  }

  const bool has_spare_cores_ = CountProcessCores() >= kCoresForPolling;
  const Bell bell_;
  std::atomic<bool> is_stopping_ = false;
  Time last_blocker_;  // Only the clients' thread uses this.

  std::mutex mutex_;  // Guards what follows.
  IdentityFile file_;
  const Transport& transport_;
  const std::unique_ptr<Dialler> dialler_;
  Callers callers_;
  Dispatcher dispatcher_;
  std::vector<std::shared_ptr<Inquiry>> inquiries_;  // By gateway.
  PollHabit habit_;
  Time now_, last_tick_, last_chores_, poll_until_;
  std::thread network_, clients_;
};

}  // namespace

std::unique_ptr<RemoteExecutor> OpenRelay(const RelayOptions& options,
                                          std::shared_ptr<Ledger> ledger) {
  return std::make_unique<Relay>(options, std::move(ledger));
}

}  // namespace gpussl::fleet
