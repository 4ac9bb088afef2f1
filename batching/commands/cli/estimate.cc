// `gpussl estimate`.
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <optional>

#include "batching/commands/cli/measure.h"
#include "batching/commands/cli/options.h"
#include "batching/common/stats/json_writer.h"
#include "batching/common/system/cores.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/common/tuning/forecast.h"

namespace gpussl::cli {
namespace {

struct MeasuredScheme {
  const char* name;
  GpuCosts costs;
};

// From `rsa_benchmark`, as in docs/performance.md: the latency of one signature through the daemon;
// the CPU time of each with 32 in flight; what a lone one takes of that beyond its caller's
// polling; and the most that waiting callers reach.
constexpr auto kHopper = std::to_array<MeasuredScheme>({
    {"rsa2048", {180e-6, 18e-6, 89e-6, 562e3}},
    {"rsa3072", {358e-6, 28e-6, 96e-6, 552e3}},
    {"rsa4096", {630e-6, 35e-6, 104e-6, 214e3}},
    {"p384", {64e-6, 11e-6, 65e-6, 875e3}},
    {"mldsa65", {68e-6, 24e-6, 70e-6, 430e3}},
});

struct MeasuredGpu {
  const char* name;
  const decltype(kHopper)& schemes;
};

// The first is the default. The two have the same multiprocessors, and differ only in memory.
constexpr MeasuredGpu kGpus[] = {{"H100", kHopper}, {"H200", kHopper}};

// `benchmarks/tls/fleet.py --sections latency` gave the first. The second is assumed, since that
// benchmark cannot tell a relay's work from its polling.
constexpr RelayCosts kRelay = {.latency = 111e-6, .message = 100e-6};

// A smaller gain than this is within the estimate's error.
constexpr double kLeastGain = 1.25;

// A rate follows from the mean, slow runs included. The first run only warms the caches.
double MeanSeconds(Duration budget, const auto& run) {
  run();
  Duration sum = {};
  int count = 0;
  for (const Time end = Clock::now() + budget; count == 0 || Clock::now() < end; ++count) {
    sum += run();
  }
  return std::chrono::duration<double>(sum).count() / count;
}

// InProcesses runs `measure` in many at once, and returns the mean of each figure. A core is slower
// while its neighbours work, as a loaded server's do. Threads would also wait for OpenSSL's locks.
template <size_t kFigures>
std::array<double, kFigures> InProcesses(int count, const auto& measure) {
  std::array<double, kFigures> one = {};
  int ends[2] = {};
  if (pipe(ends) != 0) ThrowErrno("pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  for (int i = 0; i < count; ++i) {
    const pid_t child = fork();
    if (child < 0) ThrowErrno("cannot start a process for each worker");
    if (child != 0) continue;
    try {
      measure(one);
      if (write(writer.get(), one.data(), sizeof(one)) == sizeof(one)) _exit(0);
    } catch (const std::exception& error) {
      Say(error.what());
    }
    _exit(kExitFailure);
  }
  writer = {};
  std::array<double, kFigures> mean = {};
  int reports = 0;
  for (; read(reader.get(), one.data(), sizeof(one)) == sizeof(one); ++reports) {
    for (size_t i = 0; i < kFigures; ++i) mean[i] += one[i] / count;
  }
  while (wait(nullptr) > 0) continue;
  if (reports != count) throw std::runtime_error("not every core could be timed");
  return mean;
}

// Seconds of one core. The connections have a P-256 certificate.
struct CoreCosts {
  double connection, crowded_connection, p256;
  std::vector<double> signatures;
};

CoreCosts MeasureCores(int cores, const std::vector<const Scheme*>& schemes) {
  constexpr int kRounds = 8;
  const TimedConnections connections;
  const TimedSignatures p256(*SchemeNamed("p256"));
  std::vector<TimedSignatures> signers;
  signers.reserve(schemes.size());
  for (const Scheme* scheme : schemes) signers.emplace_back(*scheme);
  // The parts take turns, so that a change in the core's speed falls on them all alike.
  const auto alone = InProcesses<2 + kHopper.size()>(cores, [&](auto& figures) {
    for (int round = 0; round < kRounds; ++round) {
      figures[0] += MeanSeconds(80ms, connections) / kRounds;
      figures[1] += MeanSeconds(2ms, p256) / kRounds;
      for (size_t i = 0; i < signers.size(); ++i) {
        figures[2 + i] += MeanSeconds(25ms, signers[i]) / kRounds;
      }
    }
  });
  const auto crowded = InProcesses<1>(TunedWorkers(cores), [&](auto& figures) {
    figures[0] = MeanSeconds(700ms, [&] { return connections(/*wait=*/250us); });
  });
  return {alone[0], std::max(crowded[0], alone[0]), alone[1], {alone.begin() + 2, alone.end()}};
}

struct Advice {
  const char* name;
  const char* text;
};

struct Row {
  const Scheme& scheme;
  ServerCosts server;
  GpuCosts gpu;
  std::optional<RelayCosts> relay;

  [[nodiscard]] std::string title() const { return std::string(scheme.title); }
  [[nodiscard]] double RateOf(int workers) const {
    return relay ? RateBehindRelay(server, gpu, *relay, workers)
                 : RateWithGpu(server, gpu, workers);
  }
  [[nodiscard]] double alone() const { return RateOnCpu(server); }
  [[nodiscard]] double stock() const { return RateOf(server.cores); }
  [[nodiscard]] double tuned() const { return RateOf(TunedWorkers(server.cores)); }
  // These are hosts like this one, all at their peak at once.
  [[nodiscard]] int front_ends() const {
    return static_cast<int>(gpu.peak_rate / std::max(stock(), tuned()));
  }
  [[nodiscard]] Advice advice() const {
    if (stock() >= kLeastGain * alone()) return {"gains", "as nginx is shipped"};
    if (tuned() >= kLeastGain * alone()) return {"gains_if_tuned", "only with more workers"};
    return {"nothing", "nothing: use a P-256 certificate"};
  }
};

struct Report {
  int cores;
  const char* gpu;
  double connection;
  std::optional<RelayCosts> relay;
  std::vector<Row> rows;
};

void PrintTable(const Report& report) {
  std::printf(
      "This host: %d %s of %s, %.2f ms for a handshake but for its signature\n"
      "Assumed:   one NVIDIA %s",
      report.cores, report.cores == 1 ? "core" : "cores", ProcessorName().c_str(),
      1e3 * report.rows[0].server.rest, report.gpu);
  if (report.relay) {
    std::printf(" on another host, with a round trip of %g ms", 1e3 * report.relay->round_trip);
  }
  std::printf("\n\nFull TLS 1.3 handshakes a second, for nginx with each count of workers:\n\n");
  const auto heading = [](int workers) {
    return "GPU, " + std::to_string(workers) + (workers == 1 ? " worker" : " workers");
  };
  std::printf("%-11s %7s %7s %8s %17s %17s  %s\n", "Certificate", "core ms", "GPU ms", "No GPU",
              heading(report.cores).c_str(), heading(TunedWorkers(report.cores)).c_str(), "Gain");
  for (const Row& row : report.rows) {
    std::printf("%-11s %7.2f %7.2f %8.0f %10.0f %5.1fx %10.0f %5.1fx  %s\n", row.title().c_str(),
                1e3 * row.server.signature, 1e3 * row.gpu.latency, row.alone(), row.stock(),
                row.stock() / row.alone(), row.tuned(), row.tuned() / row.alone(),
                row.advice().text);
  }
  if (report.relay) {
    std::printf("\nFront ends like this one that one GPU serves, with all at their peak:\n\n");
    for (const Row& row : report.rows) {
      std::printf("%-11s %7d\n", row.title().c_str(), row.front_ends());
    }
  }
  std::printf(
      "\nAn ECDSA P-256 certificate gives %.0f with no GPU. If your clients accept one, use it.\n"
      "The figures are good to about 25%%. A server's other work lowers each gain, and resumed\n"
      "sessions gain nothing.\n",
      report.cores / report.connection);
}

void PrintJson(const Report& report) {
  const auto whole = [](double value) { return static_cast<uint64_t>(std::llround(value)); };
  JsonWriter json;
  json.Add("version", 1);
  json.Add("cpu", ProcessorName());
  json.Add("cores", report.cores);
  json.Add("gpu", report.gpu);
  if (report.relay) json.Add("round_trip_ns", whole(1e9 * report.relay->round_trip));
  json.Add("stock_workers", report.cores);
  json.Add("tuned_workers", TunedWorkers(report.cores));
  json.Add("handshake_ns", whole(1e9 * report.rows[0].server.rest));
  json.Add("crowded_handshake_ns", whole(1e9 * report.rows[0].server.crowded_rest));
  json.Add("ecdsa_per_s", whole(report.cores / report.connection));
  const auto describe = [&](const Row& row) {
    json.Add("name", row.title());
    if (row.scheme.algorithm == kRsa) json.Add("bits", row.scheme.bits);
    json.Add("cpu_ns", whole(1e9 * row.server.signature));
    json.Add("device_ns", whole(1e9 * row.gpu.latency));
    json.Add("default_per_s", whole(row.alone()));
    json.Add("stock_per_s", whole(row.stock()));
    json.Add("tuned_per_s", whole(row.tuned()));
    json.Add("advice", row.advice().name);
    if (row.relay) json.Add("front_ends", row.front_ends());
  };
  const auto others = std::ranges::partition_point(
      report.rows, [](const Row& row) { return row.scheme.algorithm == kRsa; });
  json.Objects("keys", std::span(report.rows.begin(), others), describe);
  json.Objects("other_keys", std::span(others, report.rows.end()), describe);
  std::puts(json.Finish().c_str());
}

const MeasuredGpu& GpuNamed(const std::string& name) {
  std::string known;
  for (const MeasuredGpu& gpu : kGpus) {
    if (Fold(name) == Fold(gpu.name)) return gpu;
    known += std::string(known.empty() ? "" : ", ") + gpu.name;
  }
  throw std::invalid_argument("gpussl has been measured only on: " + known);
}

RelayCosts RelayAt(const std::string& milliseconds) {
  double number = -1;
  const char* const end = milliseconds.data() + milliseconds.size();
  if (std::from_chars(milliseconds.data(), end, number).ptr != end || std::isnan(number) ||
      number < 0 || number > 1000) {
    throw std::invalid_argument("give milliseconds from 0 to 1000, such as 0.2");
  }
  RelayCosts relay = kRelay;
  relay.round_trip = std::abs(number) / 1e3;
  return relay;
}

}  // namespace

int Estimate(Arguments arguments) {
  bool json = false;
  const MeasuredGpu* gpu = kGpus;
  std::optional<RelayCosts> relay;
  ParseOptions(arguments,
               {{"json", &json},
                {"gpu", [&](const std::string& name) { gpu = &GpuNamed(name); }},
                {"round-trip", [&](const std::string& time) { relay = RelayAt(time); }}});
  const int cores = CountProcessCores();
  std::vector<const Scheme*> schemes;
  std::vector<GpuCosts> on_gpu;
  for (const auto& [name, costs] : gpu->schemes) {
    if (OpenSSL_version_num() < SchemeNamed(name)->least_openssl) continue;
    schemes.push_back(SchemeNamed(name));
    on_gpu.push_back(costs);
  }
  const CoreCosts costs = MeasureCores(cores, schemes);
  Report report = {
      .cores = cores, .gpu = gpu->name, .connection = costs.connection, .relay = relay};
  for (size_t i = 0; i < schemes.size(); ++i) {
    const ServerCosts server = {.cores = cores,
                                .signature = costs.signatures[i],
                                .rest = costs.connection - costs.p256,
                                .crowded_rest = costs.crowded_connection - costs.p256};
    report.rows.push_back({*schemes[i], server, on_gpu[i], relay});
  }
  (json ? PrintJson : PrintTable)(report);
  return 0;
}

}  // namespace gpussl::cli
