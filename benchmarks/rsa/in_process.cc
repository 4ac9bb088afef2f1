// Sections in which this program is the application.
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <thread>

#include "benchmarks/rsa/sections.h"

namespace gpussl::test {
namespace {

std::span<const RawKey> OneKey(int bits) { return {&RawKey::OfSize(bits), 1}; }

// ThreadSeconds returns the CPU time of all but the calling thread, by name.
std::map<std::string, double> ThreadSeconds() {
  std::map<std::string, double> seconds;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::string name;
    double nanos = 0;
    std::ifstream(task.path() / "comm") >> name;
    std::ifstream(task.path() / "schedstat") >> nanos;
    seconds[name] += nanos / 1e9;
  }
  return seconds;
}

void ThroughputRows(const Bench& bench, int bits, std::span<const RawKey> keys, Callers callers) {
  const Subject ours(bench.automatic, keys);
  const Subject stock(bench.stock, keys);
  for (const Operation operation : kOperations) {
    const Measurement with = Measure(ours, operation, callers, 600ms, bench.Scaled(1s));
    // The default provider never pauses a job, and sets each key up at its first use.
    const int stock_threads = callers.jobs_per_thread == 0 ? callers.threads : 16;
    const Measurement without =
        Measure(stock, operation, {stock_threads}, 100ms, bench.Scaled(400ms));
    std::printf("| %d x %d | %d | %zu | %s | %.0f | %.0f | %.1f | %.0f | %.1f%% |\n",
                callers.threads, std::max(callers.jobs_per_thread, 1), bits, keys.size(),
                NameOf(operation), with.rate, without.rate, with.cpu_us, without.cpu_us,
                100 * with.device_share);
  }
}

// A rival's rate, and auto's ratio to it in each round.
struct Rival {
  Rival(const Context& context, int bits) : subject(context, OneKey(bits)) {}
  // One round settles a ratio that is far above 1.
  [[nodiscard]] bool settled() const { return !ratios.empty() && Median(ratios) > 1.4; }

  Subject subject;
  std::vector<double> rates, ratios;
};

void RoutingRow(const Bench& bench, int bits, int callers, Operation operation) {
  constexpr int kRounds = 5;
  const Duration warm_up = callers > 64 ? 80ms : 30ms;
  const auto measure = [&](const Subject& subject) {
    return Measure(subject, operation, {callers}, warm_up, bench.Scaled(100ms));
  };
  const Subject ours(bench.automatic, OneKey(bits));
  const Subject control(bench.control, OneKey(bits));
  Rival rivals[] = {{bench.stock, bits}, {bench.always, bits}, {bench.never, bits}};
  auto& [stock, always, never] = rivals;

  measure(ours);  // Raises the load, and lets the router measure.
  std::vector<double> rates;
  std::vector<double> shares;
  std::vector<double> noise;
  for (int round = 0; round < kRounds; ++round) {
    const Measurement result = measure(ours);
    rates.push_back(result.rate);
    shares.push_back(result.device_share);
    for (Rival& rival : rivals) {
      if (rival.settled()) continue;
      rival.rates.push_back(measure(rival.subject).rate);
      rival.ratios.push_back(result.rate / rival.rates.back());
      if (&rival == &stock && !stock.settled()) {
        noise.push_back(measure(control).rate / stock.rates.back());
      }
    }
  }
  std::printf("| %d | %d | %s | %.0f | %.0f | %.0f | %.0f%% | %.2f | %.2f | ", bits, callers,
              NameOf(operation), Median(rates), Median(stock.rates), Median(always.rates),
              100 * Median(shares), Median(stock.ratios),
              std::min(Median(always.ratios), Median(never.ratios)));
  if (!noise.empty()) std::printf("%.2f ", Median(noise));
  std::puts("|");
}

}  // namespace

void LatencySection(const Bench& bench) {
  std::puts(
      "Median latency with offload=always, blocking threads\n\n"
      "| Bits | In flight | Operation | gpussl ms | default ms | gpussl CPU us | default CPU us "
      "| On device |\n|---|---|---|---|---|---|---|---|");
  for (const int bits : {2048, 3072, 4096}) {
    const Subject ours(bench.always, OneKey(bits));
    const Subject stock(bench.stock, OneKey(bits));
    for (const int threads : {1, 32, 64}) {
      for (const Operation operation : kOperations) {
        const Measurement with = Measure(ours, operation, {threads}, 30ms, bench.Scaled(250ms));
        const Measurement without = Measure(stock, operation, {threads}, 30ms, bench.Scaled(150ms));
        std::printf("| %d | %d | %s | %.3f | %.3f | %.1f | %.0f | %.1f%% |\n", bits, threads,
                    NameOf(operation), with.median_ms, without.median_ms, with.cpu_us,
                    without.cpu_us, 100 * with.device_share);
      }
    }
  }
}

void ThroughputSection(const Bench& bench) {
  std::puts(
      "Operations a second with offload=auto\n\n"
      "| Threads x jobs | Bits | Keys | Operation | gpussl | default | gpussl CPU us "
      "| default CPU us | On device |\n|---|---|---|---|---|---|---|---|---|");
  ThroughputRows(bench, 2048, OneKey(2048), {256});
  for (const int bits : {2048, 4096}) {
    constexpr Callers kEventLoops = {.threads = 16, .jobs_per_thread = 128};
    ThroughputRows(bench, bits, OneKey(bits), kEventLoops);
    ThroughputRows(bench, bits, RawKey::Many(bits, 1000), kEventLoops);
  }
}

void TurnsSection(const Bench& bench) {
  Heading("RSA-2048 signatures with many keys used in turn, offload=always",
          {"Keys", "Threads x jobs", "Median ms", "A second", "On device"});
  for (const int count : {1, bench.device == "emulator" ? 20 : 10'000}) {
    const Subject ours(bench.always, RawKey::Many(2048, count));
    for (const Callers callers : {Callers{1}, Callers{16, 128}}) {
      const Measurement with =
          Measure(ours, Operation::kSign, callers, 200ms, bench.Scaled(1s), /*in_turn=*/true);
      std::printf("| %d | %d x %d | %.3f | %.0f | %.1f%% |\n", count, callers.threads,
                  std::max(callers.jobs_per_thread, 1), with.median_ms, with.rate,
                  100 * with.device_share);
    }
  }
}

void JobsSection(const Bench& bench) {
  Heading("RSA-2048 signatures from 16 threads of 128 ASYNC jobs, offload=always",
          {"A second", "CPU us of each", "On device"});
  const Measurement with =
      Measure({bench.always, OneKey(2048)}, Operation::kSign, {16, 128}, 200ms, bench.Scaled(2s));
  std::printf("| %.0f | %.1f | %.1f%% |\n", with.rate, with.cpu_us, 100 * with.device_share);
}

void RoutingSection(const Bench& bench) {
  std::puts(
      "offload=auto against its rivals, blocking threads; medians of interleaved rounds\n\n"
      "| Bits | Callers | Operation | auto /s | default /s | always /s | On device | auto / "
      "default "
      "| auto / better of always, never | default / default |\n"
      "|---|---|---|---|---|---|---|---|---|---|");
  for (const int bits : {1024, 2048, 3072, 4096}) {
    for (const int callers : {1, 4, 16, 64, 512}) {
      for (const Operation operation : kOperations) RoutingRow(bench, bits, callers, operation);
    }
  }
}

void IdleSection(const Bench& bench) {
  const Measurement busy =
      Measure({bench.always, OneKey(2048)}, Operation::kSign, {256}, 0ms, 200ms);
  Require(busy.device_share > 0, "using the device");
  std::this_thread::sleep_for(200ms);
  std::map<std::string, double> used = ThreadSeconds();
  const std::chrono::duration<double> idle = bench.Scaled(5s);
  std::this_thread::sleep_for(idle);
  std::puts(
      "CPU time of an idle process after a load, by thread\n\n| Threads | Of a core |\n|---|---|");
  for (const auto& [name, seconds] : ThreadSeconds()) {
    std::printf("| %s | %.4f%% |\n", name.c_str(), 100 * (seconds - used[name]) / idle.count());
  }
}

}  // namespace gpussl::test
