// The two kinds of caller: threads that block, and event loops of ASYNC jobs. Both sleep while they
// wait.
#pragma once

#include <openssl/async.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl::test {

using WaitCtxPtr = OsslPtr<ASYNC_WAIT_CTX, ASYNC_WAIT_CTX_free>;

// A Job runs a function as an ASYNC job with a wait context of its own.
class Job {
 public:
  explicit Job(std::function<void()> body) : body_(std::move(body)) {}

  // Step starts or resumes the function, and returns true if it has finished.
  bool Step();
  // fd is the descriptor that the job has asked to be resumed on, or -1.
  [[nodiscard]] int fd() const;
  // Finish sleeps and resumes until the paused function has finished.
  void Finish();
  // Abandon frees the wait context of a paused job, as a server does when a client resets.
  void Abandon() { wait_.reset(); }

 private:
  std::function<void()> body_;
  WaitCtxPtr wait_{ASYNC_WAIT_CTX_new()};
  ASYNC_JOB* job_ = nullptr;
};

// Each paused job takes a descriptor. This sets the process's limit on them for a while.
class DescriptorLimit {
 public:
  explicit DescriptorLimit(rlim_t limit) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit wanted = {std::min(limit, before_.rlim_max), before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &wanted);
  }
  DescriptorLimit(const DescriptorLimit&) = delete;
  DescriptorLimit& operator=(const DescriptorLimit&) = delete;
  ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_ = {};
};

struct Callers {
  int threads = 1;
  int jobs_per_thread = 0;  // 0 for blocking threads.

  [[nodiscard]] int count() const { return threads * std::max(jobs_per_thread, 1); }
};

// RunCallers has each caller repeat call(its number) until that returns false. `call` must not
// throw. `meanwhile` runs on this thread once all of them have been released.
void RunCallers(Callers callers, const std::function<bool(int)>& call,
                const std::function<void()>& meanwhile = {});

}  // namespace gpussl::test
