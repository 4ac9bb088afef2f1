// Latency when calls arrive at random, at a rate that does not depend on the answers.
#include <sys/epoll.h>
#include <sys/prctl.h>

#include <cstdio>
#include <deque>
#include <random>

#include "batching/common/system/descriptor.h"
#include "benchmarks/rsa/caller.h"
#include "benchmarks/rsa/sections.h"

namespace gpussl::test {
namespace {

constexpr Callers kLoops = {.threads = 16, .jobs_per_thread = 128};

// An event loop that gives each arrival an ASYNC job. A call is timed from when it was due, so any
// wait for the loop or for a free job counts.
class Loop {
 public:
  Loop(const Subject& subject, Operation operation, double rate, uint64_t seed)
      : gaps_(rate), random_(seed) {
    for (int i = 0; i < kLoops.jobs_per_thread; ++i) {
      free_.push_back(&slots_.emplace_back(subject, operation));
    }
  }

  void Run(Time from, Time until) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (Time due = Clock::now() + Gap(); due < until || free_.size() != slots_.size();) {
      for (const Time now = Clock::now(); due < until && due <= now && !free_.empty();
           due += Gap()) {
        Slot& slot = *free_.back();
        free_.pop_back();
        slot.due = due;
        slot.timed = due >= from;
        Advance(slot);
      }
      Sleep(due < until && !free_.empty() ? std::max(due - Clock::now(), 0ns) : 1ms);
    }
  }

  void AddLatencies(std::vector<Duration>& all) const {
    for (const Slot& slot : slots_) {
      Require(slot.caller.latencies().empty() || slot.caller.LastWasRight(), "an operation");
      std::ranges::copy(slot.caller.latencies(), std::back_inserter(all));
    }
  }

 private:
  struct Slot {
    Slot(const Subject& subject, Operation operation)
        : caller(subject, subject.keys[0].get(), operation) {}
    Caller caller;
    Job job{[this] { caller.Call(due, timed ? Time::min() : Time::max(), Time::max()); }};
    Time due;
    bool timed = false;
    bool watched = false;
  };

  Duration Gap() { return Duration(static_cast<int64_t>(1e9 * gaps_(random_))); }

  void Advance(Slot& slot) {
    if (slot.job.Step()) return free_.push_back(&slot);
    if (std::exchange(slot.watched, true)) return;
    epoll_event event = {.events = EPOLLIN, .data = {.ptr = &slot}};
    Require(epoll_ctl(poller_.get(), EPOLL_CTL_ADD, slot.job.fd(), &event) == 0, "epoll_ctl");
  }

  void Sleep(Duration limit) {
    std::array<epoll_event, 16> events;
    const timespec timeout = ToTimespec(limit);
    const int ready = epoll_pwait2(poller_.get(), events.data(), events.size(), &timeout, nullptr);
    Require(ready >= 0 || errno == EINTR, "epoll_pwait2");
    for (const epoll_event& event : std::span(events).first(std::max(ready, 0))) {
      Advance(*static_cast<Slot*>(event.data.ptr));
    }
  }

  const Descriptor poller_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::deque<Slot> slots_;
  std::vector<Slot*> free_;
  std::exponential_distribution<double> gaps_;
  std::mt19937_64 random_;
};

// The result is sorted.
std::vector<Duration> LatenciesAt(const Subject& subject, Operation operation, double rate,
                                  Duration window) {
  std::deque<Loop> loops;
  for (int i = 0; i < kLoops.threads; ++i) {
    loops.emplace_back(subject, operation, rate / kLoops.threads, i);
  }
  const Time from = Clock::now() + 300ms;
  RunCallers({kLoops.threads}, [&](int i) {
    loops[i].Run(from, from + window);
    return false;
  });
  std::vector<Duration> all;
  for (const Loop& loop : loops) loop.AddLatencies(all);
  Require(!all.empty(), "timing any operation");
  std::ranges::sort(all);
  return all;
}

}  // namespace

void TailSection(const Bench& bench) {
  Heading("RSA-2048 latency in ms with random arrivals, 16 threads with ASYNC jobs, offload=auto",
          {"Provider", "Operation", "Of its peak", "Offered /s", "On device", "p50", "p90", "p99",
           "p99.9"});
  for (const Context* context : {&bench.automatic, &bench.stock}) {
    const Subject subject(*context, {&RawKey::OfSize(2048), 1});
    const bool ours = context != &bench.stock;
    for (const Operation operation : {Operation::kSign, Operation::kOaep}) {
      const double peak = Measure(subject, operation, ours ? kLoops : Callers{kLoops.threads},
                                  400ms, bench.Scaled(1s))
                              .rate;
      for (const int percent : {5, 50}) {
        const Split before = context->counts();
        const std::vector<Duration> latencies =
            LatenciesAt(subject, operation, peak * percent / 100, bench.Scaled(2s));
        const Split used = context->counts() - before;
        std::printf("| %s | %s | %d%% | %.0f | %.0f%% |", ours ? "gpussl" : "default",
                    NameOf(operation), percent, peak * percent / 100, 100 * DeviceShare(used));
        for (const size_t permille : {500, 900, 990, 999}) {
          std::printf(" %.2f |",
                      static_cast<double>(latencies[latencies.size() * permille / 1000] / 1.0ms));
        }
        std::puts("");
      }
    }
  }
}

}  // namespace gpussl::test
