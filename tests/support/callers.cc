#include "tests/support/callers.h"

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <deque>
#include <latch>
#include <span>
#include <thread>

#include "batching/common/system/descriptor.h"
#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

// Each call is a job of its own, as in a server.
class EventLoop {
 public:
  EventLoop(int first, int count, const std::function<bool(int)>& call) : live_(count) {
    for (int i = 0; i < count; ++i) {
      callers_.emplace_back([this, i, first, &call] { callers_[i].again = call(first + i); });
      runnable_.push_back(&callers_.back());
    }
  }

  void Run() {
    std::array<epoll_event, 256> events;
    while (live_ != 0) {
      for (Caller* caller : std::exchange(runnable_, {})) Advance(*caller);
      if (waiting_ == 0) continue;
      const int ready =
          epoll_wait(poller_.get(), events.data(), events.size(), runnable_.empty() ? -1 : 0);
      for (const epoll_event& event : std::span(events).first(std::max(ready, 0))) {
        auto* const caller = static_cast<Caller*>(event.data.ptr);
        Require(caller->paused, "an alarm rang with no job paused, so the test");
        --waiting_;
        Advance(*caller);
      }
    }
  }

 private:
  struct Caller {
    explicit Caller(std::function<void()> body) : job(std::move(body)) {}
    Job job;
    bool again = true;
    bool paused = false;
    bool watched = false;
  };

  void Advance(Caller& caller) {
    caller.paused = !caller.job.Step();
    if (!caller.paused) {
      if (caller.again) return runnable_.push_back(&caller);
      --live_;
      return;
    }
    ++waiting_;
    if (std::exchange(caller.watched, true)) return;
    epoll_event event = {.events = EPOLLIN, .data = {.ptr = &caller}};
    Require(epoll_ctl(poller_.get(), EPOLL_CTL_ADD, caller.job.fd(), &event) == 0, "epoll_ctl");
  }

  const Descriptor poller_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::deque<Caller> callers_;
  std::vector<Caller*> runnable_;
  int live_;
  int waiting_ = 0;
};

}  // namespace

bool Job::Step() {
  const auto run = [](void* argument) {
    (*static_cast<Job**>(argument))->body_();
    return 1;
  };
  Job* self = this;
  int result = 0;
  const int status =
      ASYNC_start_job(&job_, wait_.get(), &result, run, static_cast<void*>(&self), sizeof(void*));
  Require(status == ASYNC_FINISH || status == ASYNC_PAUSE, "ASYNC_start_job");
  return status == ASYNC_FINISH;
}

int Job::fd() const {
  size_t count = 0;
  int fd = -1;
  ASYNC_WAIT_CTX_get_all_fds(wait_.get(), nullptr, &count);
  if (count == 1) ASYNC_WAIT_CTX_get_all_fds(wait_.get(), &fd, &count);
  return fd;
}

void Job::Finish() {
  do {
    pollfd entry = {.fd = fd(), .events = POLLIN};
    poll(&entry, 1, -1);
  } while (!Step());
}

void RunCallers(Callers callers, const std::function<bool(int)>& call,
                const std::function<void()>& meanwhile) {
  std::latch all_there(callers.threads + 1);
  std::vector<std::jthread> threads;
  threads.reserve(callers.threads);
  for (int thread = 0; thread < callers.threads; ++thread) {
    threads.emplace_back([&, thread] {
      all_there.arrive_and_wait();
      if (callers.jobs_per_thread != 0) {
        return EventLoop(thread * callers.jobs_per_thread, callers.jobs_per_thread, call).Run();
      }
      while (call(thread)) {
      }
    });
  }
  all_there.arrive_and_wait();
  if (meanwhile) meanwhile();
}

}  // namespace gpussl::test
