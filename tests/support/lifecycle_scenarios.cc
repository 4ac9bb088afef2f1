// An application that forks, exits or drops privileges: lifecycle_scenarios SCENARIO [NUMBER].
// OPENSSL_CONF gives it gpussl. Its exit status and its stats file tell how it went.
#include <execinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <thread>

#include "batching/common/system/clock.h"
#include "tests/support/callers.h"
#include "tests/support/evp.h"

namespace gpussl::test {
namespace {

const RawKey* raw = nullptr;
const Party* party = nullptr;  // Alive at exit.

void Sign() { Require(SignsCorrectly(*party, *raw), "signing"); }

void InChild(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::exit(0);
  }
  int status = 0;
  Require(waitpid(child, &status, 0) == child, "waiting");
  Require(status == 0, "a child, with wait status " + std::to_string(status) + ",");
}

// A crash in an exit handler would otherwise be silent.
void ShowCrash(int signal) {
  void* frames[64];
  backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)),
                       STDERR_FILENO);  // NOLINT(bugprone-signal-handler)
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::deque<Job>& StartJobs(int count) {
  static auto& jobs = *new std::deque<Job>;
  while (std::ssize(jobs) < count) {
    if (jobs.emplace_back(Sign).Step()) jobs.pop_back();
  }
  return jobs;
}

void ForkAfterUse() {
  Sign();
  InChild([] {
    Sign();
    InChild(Sign);
  });
  Sign();
}

void ForkWithJobsInFlight() {
  std::deque<Job>& jobs = StartJobs(4);
  InChild([&] {
    for (Job& job : jobs) {
      while (!job.Step()) std::this_thread::yield();
    }
  });
  for (Job& job : jobs) job.Finish();
}

// The first child still holds the device when its sibling wants one.
void SiblingsAfterFork() {
  InChild([] {
    RunCallers({32}, [](int /*caller*/) {
      Sign();
      return false;
    });
  });
  int signed_once[2];
  int may_exit[2];
  Require(pipe(signed_once) == 0 && pipe(may_exit) == 0, "pipe");
  char byte = 0;
  if (fork() == 0) {
    Sign();
    std::exit(write(signed_once[1], &byte, 1) == 1 && read(may_exit[0], &byte, 1) == 1 ? 0 : 1);
  }
  Require(read(signed_once[0], &byte, 1) == 1, "read");
  InChild(Sign);
  int status = 0;
  Require(write(may_exit[1], &byte, 1) == 1 && wait(&status) > 0 && status == 0, "a child");
}

void ExitWithThreadsInFlight() {
  static std::atomic<int> done = 0;
  for (int i = 0; i < 8; ++i) {
    std::thread([] {
      for (;; ++done) Sign();
    }).detach();
  }
  while (done < 8) std::this_thread::sleep_for(1ms);
}

// Under offload=auto, load starts the device in the background. The only other thread is its own.
void ExitWhileStarting(Duration after) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  for (const auto before = threads(); threads() == before;) Sign();
  std::this_thread::sleep_for(after);
}

void SignWithFewPrivileges() {
  constexpr uid_t kNobody = 65534;
  const rlimit lockable = {64 << 10, 64 << 10};
  Require(setrlimit(RLIMIT_MEMLOCK, &lockable) == 0 && (geteuid() != 0 || setuid(kNobody) == 0),
          "dropping privileges");
  Sign();
}

int Run(const std::string& scenario, int number) {
  for (const int signal : {SIGSEGV, SIGBUS}) std::signal(signal, ShowCrash);
  // OpenSSL's own clean-up at exit is not safe beside running threads, with any provider.
  if (scenario == "exit-threads") OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  raw = &RawKey::OfSize(scenario == "exit-starting" ? 2048 : 512);
  party = new Party(nullptr, *raw);
  const std::map<std::string, std::function<void()>> scenarios = {
      {"sign", Sign},
      {"unprivileged", SignWithFewPrivileges},
      {"fork", ForkAfterUse},
      {"fork-jobs", ForkWithJobsInFlight},
      {"siblings", SiblingsAfterFork},
      {"exit-jobs", [] { StartJobs(8); }},
      {"exit-threads", ExitWithThreadsInFlight},
      {"exit-starting", [&] { ExitWhileStarting(std::chrono::milliseconds(number)); }},
      {"cleanup", [] { Sign(), OPENSSL_cleanup(); }},
  };
  scenarios.at(scenario)();
  return 0;
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) {
  return argc < 2 ? 2 : gpussl::test::Run(argv[1], argc > 2 ? std::stoi(argv[2]) : 0);
}
