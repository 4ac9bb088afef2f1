// `gpussl tune`.
#include <cstdio>
#include <filesystem>

#include "batching/calls/client/target.h"
#include "batching/calls/routing/policy.h"
#include "batching/commands/cli/measure.h"
#include "batching/commands/cli/measure_scheme.h"
#include "batching/commands/cli/options.h"
#include "batching/common/devices/open.h"
#include "batching/common/system/cores.h"
#include "batching/common/system/files.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"
#include "batching/common/tuning/forecast.h"
#include "batching/common/tuning/tuning_file.h"
#include "batching/schemes/rsa/rsa.h"

namespace gpussl::cli {
namespace {

using rsa::Plan;

// A near tie is left to the router, which measures under the real load.
constexpr double kBenefitOfTheDoubt = 1.25;
constexpr Duration kEachCpuCost = 200ms;

uint32_t Whole(double value) { return static_cast<uint32_t>(std::min(value, 4e9)); }
int BitsOf(int size) { return 8 * rsa::ModulusBytes(size); }

class Steps {
 public:
  void Begin(const std::string& what) {
    std::fprintf(stderr, "[%d/%d] %s\n", ++step_, kSteps, what.c_str());
  }

 private:
  static constexpr int kSteps = rsa::kSizes + 5;
  int step_ = 0;
};

RsaTuning TuneRsa(RsaDevice& calls, RsaDevice& payloads, int size) {
  const double cpu = MedianSeconds(kEachCpuCost, TimedSignatures(RsaSchemeOf(BitsOf(size))));
  const Curve latency = MeasurePlan(calls, size, Plan::kLatency);
  const Curve throughput = MeasurePlan(calls, size, Plan::kThroughput);
  const Curve wide = MeasurePlan(payloads, size, Plan::kWide);
  Curve best;
  for (const Point point : throughput) {
    best.push_back({point.batch, std::min(point.seconds, SecondsAt(latency, point.batch))});
  }
  return {.cpu_ns = Whole(1e9 * cpu),
          .device_ns = Whole(1e9 * best[0].seconds),
          .device_per_s = Whole(std::max(PeakRate(best), PeakRate(wide))),
          .lowest_batch = LowestBatch(best, kBenefitOfTheDoubt * cpu),
          .saturating_batch = SaturatingBatch(best),
          .throughput_from = WinsFrom(throughput, latency),
          .wide_from = wide.empty() ? 0 : WinsFrom(wide, best)};
}

BulkTuning TuneBulk(int number, gpussl_operation operation) {
  const auto measure = [&](const char* offload, uint32_t most) {
    const std::string device = "device=" + FormatDevices({number});
    const char* const settings[] = {device.c_str(), offload, "cpu_threads=1", "tuning=none",
                                    nullptr};
    gpussl_engine* engine = nullptr;
    if (gpussl_open(settings, &engine) != GPUSSL_OK) throw std::runtime_error(gpussl_last_error());
    const OsslPtr<gpussl_engine, gpussl_close> owner(engine);
    return MeasurePayloads(engine, operation, most);
  };
  const double cpu = PeakRate(measure("offload=never", 256));
  const Curve device = measure("offload=always", number == kEmulator ? 256 : 32768);
  return {.cpu_mb_per_s = Whole(cpu * kTunedMessageBytes / 1e6),
          .device_mb_per_s = Whole(PeakRate(device) * kTunedMessageBytes / 1e6),
          .lowest_batch = LowestBatch(device, 1 / cpu),
          .saturating_batch = SaturatingBatch(device)};
}

std::string Batch(uint32_t batch) {
  return batch == kNeverWorthwhile ? "never" : std::to_string(batch);
}

struct Gain {
  std::string name;
  SchemeCosts costs;
  uint32_t lowest_batch;
};

// Only RSA has plans whose choice a tuning file improves. The rest are measured to be shown.
std::vector<Gain> GainsOf(const Tuning& tuning, int device_number) {
  std::vector<Gain> gains;
  for (const Scheme& scheme : Schemes()) {
    if (!scheme.has_kernel() || OpenSSL_version_num() < scheme.least_openssl) continue;
    if (scheme.algorithm == kRsa) {
      const RsaTuning& rsa = tuning.rsa[scheme.kernel_size];
      const SchemeCosts costs = {rsa.cpu_ns / 1e9, rsa.device_ns / 1e9, 1.0 * rsa.device_per_s};
      gains.push_back({std::string(scheme.title), costs, rsa.lowest_batch});
    } else {
      const SchemeCosts costs = MeasureScheme(scheme, device_number);
      const bool is_cheap =
          std::chrono::duration<double>(costs.cpu_seconds) < kLeastWorthOffloading;
      const bool is_slow = costs.device_rate * costs.cpu_seconds < 1;
      gains.push_back({std::string(scheme.title), costs,
                       is_cheap || is_slow ? kNeverWorthwhile
                                           : Whole(costs.device_seconds / costs.cpu_seconds + 1)});
    }
  }
  return gains;
}

void PrintGains(const Tuning& tuning, const std::vector<Gain>& gains, double handshake) {
  const int cores = CountProcessCores();
  std::printf("\n%-9s %8s %8s %12s %10s %10s %11s %8s\n", "", "core ms", "GPU ms",
              (std::to_string(cores) + " cores /s").c_str(), "GPU /s", "wins from", "handshakes",
              "workers");
  for (const auto& [name, costs, lowest_batch] : gains) {
    const auto [cpu, device, rate] = costs;
    const ServerCosts server = {.cores = cores, .signature = cpu, .rest = handshake};
    const GpuCosts gpu = {.latency = device, .peak_rate = rate};
    const double gain = lowest_batch == kNeverWorthwhile
                            ? 1
                            : RateWithGpu(server, gpu, TunedWorkers(cores)) / RateOnCpu(server);
    std::printf("%-9s %8.2f %8.2f %12.0f %10.0f %10s %10.1fx %8d\n", name.c_str(), 1e3 * cpu,
                1e3 * device, cores / cpu, rate, Batch(lowest_batch).c_str(), gain,
                gain > 1 ? TunedWorkers(cores) : cores);
  }
  std::printf(
      "\nwins from:  calls at once at which the GPU is worth trying against one core\n"
      "handshakes: the most that a TLS server on these cores can gain; its own work lowers this\n"
      "workers:    nginx workers or blocking HAProxy threads to run on these cores\n\n");
  for (const BulkTuning* bulk : {&tuning.aes, &tuning.hmac}) {
    std::printf(
        "%s of 16 KiB messages: %.2f GB/s on a core, %.2f on the GPU, which wins from: %s\n",
        bulk == &tuning.aes ? "AES-CBC encryption" : "HMAC-SHA1", bulk->cpu_mb_per_s / 1e3,
        bulk->device_mb_per_s / 1e3, Batch(bulk->lowest_batch).c_str());
  }
}

}  // namespace

int Tune(Arguments arguments) {
  std::string path = DefaultTuningFile();
  int number = kFirstUsableGpu;
  const auto set_device = [&](const std::string& list) {
    const std::vector<int> devices = ParseDevices(list);
    if (devices.size() != 1) throw std::invalid_argument("name one device");
    number = devices[0];
  };
  ParseOptions(arguments,
               {{"out", [&](const std::string& file) { path = file; }}, {"device", set_device}});
  if (path.empty()) throw UsageError("there is no file to write: give --out");
  if (ConnectTo(DefaultSocket())) Say("a daemon is running; its work will disturb the figures");

  Steps steps;
  steps.Begin("starting the device");
  MoveNear(number, "");
  const auto calls = OpenRsaDevice(number, DeviceUse::kCalls);
  const auto payloads = OpenRsaDevice(number, DeviceUse::kPayloads);
  std::error_code ignored;  // Writing says what is wrong.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  Replacement replacement(path, 0644);
  replacement.VanishOnSignals();

  TuningFile file = {.cpu = ProcessorName(), .gpu = calls->info().name};
  for (int size = 0; size < rsa::kSizes; ++size) {
    steps.Begin("RSA-" + std::to_string(BitsOf(size)));
    file.tuning.rsa[size] = TuneRsa(*calls, *payloads, size);
  }
  steps.Begin("other kinds of key");
  const std::vector<Gain> gains = GainsOf(file.tuning, number);
  steps.Begin("AES");
  file.tuning.aes = TuneBulk(number, GPUSSL_AES_CBC_ENCRYPT);
  steps.Begin("HMAC");
  file.tuning.hmac = TuneBulk(number, GPUSSL_HMAC_SHA1);
  steps.Begin("TLS handshakes");
  const double handshake = MedianSeconds(kEachCpuCost, TimedConnections());

  replacement.Write(FormatTuning(file));
  replacement.Commit();
  std::printf("%s; %s\n", file.cpu.c_str(), file.gpu.c_str());
  PrintGains(file.tuning, gains, handshake);
  std::printf("\nWrote %s. Programs and the daemon read it when they start a device.\n",
              path.c_str());
  return 0;
}

}  // namespace gpussl::cli
