// Loads a loopback port with full TLS handshakes for a set time, or until SIGTERM. It prints
// "opens" and "closes" around the timed window, and then one line of JSON.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <thread>

#include "batching/commands/cli/options.h"
#include "batching/common/system/descriptor.h"
#include "benchmarks/tls/client.h"

namespace gpussl::test {
namespace {

Tally* tally = nullptr;

void SleepUntil(Time time) {
  while (!tally->stop && Clock::now() < time) {
    std::this_thread::sleep_until(std::min(time, Clock::now() + 50ms));
  }
}

// Processes, not threads: OpenSSL 3.0's locks would make the client the limit.
void ForkClient(const LoadPlan& plan) {
  const pid_t pid = fork();
  if (pid < 0) ThrowErrno("fork");
  if (pid != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_TIMERSLACK, 1);
  RunLoad(plan, *tally);
  _exit(0);
}

void PrintResult(double seconds) {
  const std::span latencies(tally->latency_ms,
                            std::min<size_t>(tally->samples, Tally::kMaxSamples));
  std::ranges::sort(latencies);
  std::cout << R"({"completed": )" << tally->completed << R"(, "failed": )" << tally->failed
            << R"(, "rate": )" << static_cast<double>(tally->samples) / seconds;
  for (const int permille : {100, 250, 500, 750, 900, 950, 990, 999}) {
    std::cout << ", \"p" << (permille % 10 == 0 ? permille / 10 : permille)
              << "\": " << (latencies.empty() ? 0 : latencies[latencies.size() * permille / 1000]);
  }
  std::cout << "}\n";
}

int Run(cli::Arguments arguments) {
  LoadPlan plan;
  int processes = 1;
  double warm_up = 0;
  double seconds = 1;
  const auto number = []<typename T>(T& field) {
    return [&field](const std::string& text) { field = static_cast<T>(std::stod(text)); };
  };
  cli::ParseOptions(arguments,
                    {{"port", number(plan.port)},
                     {"protocol", [&](const std::string& name) { plan.protocol = name; }},
                     {"connections", number(plan.connections)},
                     {"rate", number(plan.rate)},
                     {"file-bytes", number(plan.file_bytes)},
                     {"processes", number(processes)},
                     {"warm-up", number(warm_up)},
                     {"seconds", number(seconds)}});
  if (plan.port == 0 || processes < 1 || (plan.connections > 0) == (plan.rate > 0)) {
    throw cli::UsageError(
        "give --port N and one of --connections N and --rate N; also --protocol tls13|ecdhe|rsa, "
        "--file-bytes N, --processes N, --warm-up SECONDS and --seconds SECONDS");
  }
  tally = static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  if (tally == MAP_FAILED) ThrowErrno("mmap");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGTERM, [](int) { tally->stop = true; });

  plan.opens = Clock::now() + Duration(static_cast<int64_t>(1e9 * warm_up));
  plan.closes = plan.opens + Duration(static_cast<int64_t>(1e9 * seconds));
  for (int i = 0; i < processes; ++i) {
    LoadPlan share = plan;
    share.connections = (plan.connections + i) / processes;
    share.rate = plan.rate / processes;
    if (share.connections > 0 || share.rate > 0) ForkClient(share);
  }
  SleepUntil(plan.opens);
  std::cout << "opens" << std::endl;
  SleepUntil(plan.closes);
  std::cout << "closes" << std::endl;

  int status = 0;
  bool clean = true;
  while (wait(&status) > 0) clean = clean && status == 0;
  PrintResult(seconds);
  return clean ? 0 : 1;
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) try {
  return gpussl::test::Run(std::span(argv, argc));
} catch (const std::exception& error) {
  std::fprintf(stderr, "tls_load: %s\n", error.what());
  return 2;
}
