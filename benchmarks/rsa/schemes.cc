// Each kind of key through the daemon, and routing beside another program that fills the GPU.
#include <cstdio>
#include <future>

#include "benchmarks/rsa/sections.h"
#include "tests/support/daemon_process.h"
#include "tests/support/key_kinds.h"

namespace gpussl::test {
namespace {

constexpr Callers kLoops = {.threads = 16, .jobs_per_thread = 128};

constexpr const char* kRival = R"(
import time, torch
a = torch.ones(8192, 8192, device="cuda")
(a @ a).sum().item()
print("busy", flush=True)
end = time.monotonic() + 4
while time.monotonic() < end:
    (a @ a @ a @ a).sum().item()
print("done", flush=True)
)";

Subject WithNewKey(const Context& context, const std::string& kind) {
  Subject subject(context, {});
  subject.keys.push_back(NewKey(context, kind));
  return subject;
}

}  // namespace

void SchemesSection(const Bench& bench) {
  DaemonProcess daemon(bench.device);
  daemon.Start();
  const Context remote = Context::With({{"socket", daemon.socket()}, {"offload", "always"}});
  Heading(
      "Signing with key files through the provider, offload=always",
      {"Key", "Default, one thread, ms", "Daemon, one thread, ms", "Default, 16 threads",
       "Daemon, 16 x 128 jobs", "In the process, 16 x 128 jobs", "There, one thread: ms, CPU us",
       "32 threads: ms, CPU us", "256 threads", "On device, at least"});
  for (const std::string& kind : KeyKinds()) {
    if (kind != "P_256" && kind != "P_384" && !kind.starts_with("ML")) continue;
    const auto measure = [&](const Context& context, Callers callers) {
      const Subject subject = WithNewKey(context, kind);
      Measure(subject, Operation::kSign, {1}, 0ms, 1ms);  // Starts its kernels.
      return Measure(subject, Operation::kSign, callers, 30ms, bench.Scaled(200ms));
    };
    const Measurement lone = measure(remote, {1});
    const Measurement served = measure(remote, kLoops);
    const Measurement embedded = measure(bench.always, kLoops);
    const Measurement one = measure(bench.always, {1});
    const Measurement some = measure(bench.always, {32});
    const Measurement many = measure(bench.always, {256});
    double least_share = 1;
    for (const Measurement& each : {lone, served, embedded, one, some, many}) {
      least_share = std::min(least_share, each.device_share);
    }
    std::printf(
        "| %s | %.3f | %.3f | %.0f | %.0f | %.0f | %.3f, %.0f | %.3f, %.0f | %.0f | %.1f%% |\n",
        kind.c_str(), measure(bench.stock, {1}).median_ms, lone.median_ms,
        measure(bench.stock, {16}).rate, served.rate, embedded.rate, one.median_ms, one.cpu_us,
        some.median_ms, some.cpu_us, many.rate, 100 * least_share);
  }
}

void RivalSection(const Bench& bench) {
  if (bench.device == "emulator") return;
  DaemonProcess daemon(bench.device);
  daemon.Start();
  const Context remote = Context::With({{"socket", daemon.socket()}});
  const Subject ours(remote, {&RawKey::OfSize(2048), 1});
  const Subject stock(bench.stock, {&RawKey::OfSize(2048), 1});
  const auto rate = [](const Subject& subject, Duration warm_up = 0ms) {
    return Measure(subject, Operation::kSign, {4}, warm_up, 200ms).rate;
  };
  const double before = rate(ours, 500ms);

  Subprocess rival({"python3", "-c", kRival});
  rival.ReadUntil("busy");
  auto end = std::async(std::launch::async, [&] {
    rival.ReadUntil("done");
    return Clock::now();
  });
  const Split counts = remote.counts();
  std::vector<double> beside;
  std::vector<double> control;
  while (end.wait_for(0s) != std::future_status::ready) {
    const double without = rate(stock);
    control.push_back(rate(stock) / without);
    beside.push_back(rate(ours) / without);
  }
  const Time ended = end.get();
  const double share = DeviceShare(remote.counts() - counts);
  while (rate(ours) < 0.9 * before && SecondsSince(ended) < 16) continue;
  std::printf(
      "Four threads of RSA-2048 through the daemon, offload=auto: %.0f a second. Beside a PyTorch "
      "job that fills the GPU, %.2f of the default provider's rate (control %.2f), with %.1f%% on "
      "the device. Back above 90%% "
      "of the first rate %.1f s after it.\n",
      before, Median(beside), Median(control), 100 * share, SecondsSince(ended));
}

}  // namespace gpussl::test
