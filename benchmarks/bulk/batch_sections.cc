// Sections that use the batch API.
#include <cmath>
#include <cstdio>
#include <deque>

#include "batching/common/system/threads.h"
#include "benchmarks/bulk/sections.h"
#include "benchmarks/bulk/workload.h"
#include "benchmarks/peak_memory.h"
#include "tests/support/callers.h"

namespace gpussl::test {
namespace {

constexpr size_t kMessage = 16 << 10;
constexpr gpussl_memory kPinned = GPUSSL_MEMORY_PINNED;
constexpr gpussl_memory kResident = GPUSSL_MEMORY_DEVICE;
constexpr const char* kNames[] = {"",
                                  "CBC encrypt",
                                  "CBC decrypt",
                                  "CTR",
                                  "CFB encrypt",
                                  "CFB decrypt",
                                  "OFB",
                                  "HMAC-SHA1",
                                  "Record, MAC first",
                                  "Record, MAC last",
                                  "",
                                  "",
                                  "",
                                  "HMAC-SHA256"};

const Arena& TheArena(const Bench& bench) {
  static const Arena& arena = *new Arena(bench);
  return arena;
}

// BusRate is in GB/s, each way. `first` and `last` choose among in (0) and out (1).
double BusRate(const Arena& arena, int first, int last) {
  std::vector<double> rates;
  for (int run = 0; run < 5; ++run) {
    constexpr int kCopies = 3;
    std::vector<double> seconds(2);
    RunCallers({last - first + 1}, [&](int caller) {
      const bool in = first + caller == 0;
      uint8_t* const to = in ? arena.input(kResident) : arena.output(kPinned);
      const uint8_t* const from = in ? arena.input(kPinned) : arena.output(kResident);
      gpussl_copy(arena.engine(), to, from, 1);
      const Time start = Clock::now();
      for (int i = 0; i < kCopies; ++i) gpussl_copy(arena.engine(), to, from, arena.bytes());
      seconds[caller] = SecondsSince(start);
      return false;
    });
    rates.push_back(kCopies * static_cast<double>(arena.bytes()) / 1e9 /
                    std::max(seconds[0], seconds[1]));
  }
  return Median(rates);
}

Workload Uniform(const Bench& bench, gpussl_operation operation, size_t count) {
  Workload workload(bench, TheArena(bench));
  for (size_t i = 0; i < count; ++i) workload.Add(operation, kMessage);
  return workload;
}

}  // namespace

void RatesSection(const Bench& bench) {
  const Arena& arena = TheArena(bench);
  const double in = BusRate(arena, 0, 0);
  const double both = BusRate(arena, 0, 1);
  std::printf("The bus, pinned, in GB/s: %.1f in, %.1f out, %.1f each way at once.\n\n", in,
              BusRate(arena, 1, 1), both);
  Heading("GB/s of one payload of " + std::to_string(arena.bytes() / kMessage) +
              " messages of 16 KiB, AES-128",
          {"Operation", "Pinned", "Of the bus", "On the device", "Ordinary memory",
           "OpenSSL, 1 core", "OpenSSL, all cores"});
  for (const gpussl_operation operation :
       {GPUSSL_AES_CBC_DECRYPT, GPUSSL_AES_CTR, GPUSSL_AES_CBC_ENCRYPT,
        GPUSSL_SEAL_MAC_THEN_ENCRYPT, GPUSSL_SEAL_ENCRYPT_THEN_MAC, GPUSSL_HMAC_SHA1,
        GPUSSL_HMAC_SHA256}) {
    Workload workload = Uniform(bench, operation, arena.bytes() / kMessage);
    const double size = workload.gigabytes();
    const double pinned = size / workload.Seconds(kPinned, 7);
    const double resident = size / workload.Seconds(kResident, 7);
    const double ordinary = size / workload.Seconds(kOrdinaryMemory, 3);
    const double one = size / workload.OpenSslSeconds(1);
    std::vector<double> all(3);
    for (double& rate : all) rate = size / workload.OpenSslSeconds(CountProcessCores());
    std::printf("| %s | %.1f | %.0f%% | %.0f | %.1f | %.2f | %.1f |\n", kNames[operation], pinned,
                100 * pinned / (IsHmac(operation) ? in : both), resident, ordinary, one,
                Median(all));
  }
}

void SizesSection(const Bench& bench) {
  Heading("Rate and latency against the messages in a payload, 16 KiB each",
          {"Operation", "Messages", "Pinned GB/s", "Pinned ms", "On the device GB/s",
           "On the device ms", "OpenSSL, 1 core, ms"});
  for (const gpussl_operation operation :
       {GPUSSL_AES_CTR, GPUSSL_AES_CBC_ENCRYPT, GPUSSL_HMAC_SHA1}) {
    for (size_t count = 1; count <= TheArena(bench).bytes() / kMessage; count *= 4) {
      Workload workload = Uniform(bench, operation, count);
      const int runs = count > 1000 ? 3 : 15;
      const double pinned = workload.Seconds(kPinned, runs);
      const double resident = workload.Seconds(kResident, runs);
      std::printf("| %s | %zu | %.3g | %.3f | %.3g | %.3f | %.3f |\n", kNames[operation], count,
                  workload.gigabytes() / pinned, 1e3 * pinned, workload.gigabytes() / resident,
                  1e3 * resident, 1e3 * workload.OpenSslSeconds(1));
    }
  }
}

void MixedSection(const Bench& bench) {
  const Arena& arena = TheArena(bench);
  Workload mixed(bench, arena);
  std::deque<Workload> parts(GPUSSL_SEAL_ENCRYPT_THEN_MAC, mixed);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same payload each time.
  while (mixed.gigabytes() * 1e9 < 0.98 * static_cast<double>(arena.bytes())) {
    const auto operation = static_cast<gpussl_operation>(1 + random() % parts.size());
    const double most = operation > GPUSSL_HMAC_SHA1 ? 14 : 16;
    const size_t length =
        static_cast<size_t>(std::exp2(std::uniform_real_distribution(6.0, most)(random))) / 16 * 16;
    mixed.Add(operation, length);
    parts[operation - 1].Add(operation, length);
  }
  Heading(
      "Nine operations and lengths of 64 B to 64 KiB: one payload, against one for each operation "
      "in turn",
      {"Memory", "Mixed GB/s", "Apart GB/s", "Mixed / apart"});
  for (const gpussl_memory kind : {kPinned, kResident}) {
    const double together = mixed.Seconds(kind, 5);
    double apart = 0;
    for (Workload& part : parts) apart += part.Seconds(kind, 5);
    std::printf("| %s | %.1f | %.1f | %.2f |\n", kind == kPinned ? "Pinned" : "On the device",
                mixed.gigabytes() / together, mixed.gigabytes() / apart, apart / together);
  }
}

void OrdinarySection(const Bench& bench) {
  const EnginePtr automatic = OpenEngine({{"device", bench.device}, {"offload", "auto"}});
  const int cores = CountProcessCores();
  Heading(
      "GB/s in ordinary memory, messages of 16 KiB; medians of interleaved rounds",
      {"Operation", "MiB", "always", "auto", "OpenSSL, all cores", "auto / OpenSSL", "Control"});
  for (const gpussl_operation operation : {GPUSSL_AES_CTR, GPUSSL_AES_CBC_ENCRYPT}) {
    for (const size_t bytes : {TheArena(bench).bytes() / 8, TheArena(bench).bytes()}) {
      Workload workload = Uniform(bench, operation, std::max<size_t>(bytes / kMessage, 1));
      std::array<std::vector<double>, 5> columns;
      for (int round = 0; round < 7; ++round) {
        const double always = workload.Seconds(kOrdinaryMemory, 1);
        const double both = workload.Seconds(kOrdinaryMemory, 1, automatic.get());
        const double peer = workload.OpenSslSeconds(cores);
        const double size = workload.gigabytes();
        const std::array row = {size / always, size / both, size / peer, peer / both,
                                peer / workload.OpenSslSeconds(cores)};
        for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
      }
      std::printf("| %s | %zu |", kNames[operation], bytes >> 20);
      for (const std::vector<double>& column : columns) std::printf(" %.2f |", Median(column));
      std::puts("");
    }
  }
}

void GrowthSection(const Bench& bench) {
  const size_t count = std::max<size_t>(TheArena(bench).bytes() / kMessage / 10, 1);
  Heading("Ten times the input, CTR", {"Memory", "Messages", "ms", "Peak resident MiB"});
  for (const gpussl_memory kind : {kOrdinaryMemory, kPinned}) {
    std::array workloads = {Uniform(bench, GPUSSL_AES_CTR, count),
                            Uniform(bench, GPUSSL_AES_CTR, 10 * count)};
    for (const int i : {0, 1}) {
      double seconds = 0;
      const double peak = PeakMibDuring([&] { seconds = workloads[i].Seconds(kind, 5); });
      std::printf("| %s | %zu | %.1f | %.0f |\n", kind == kPinned ? "Pinned" : "Ordinary",
                  i == 0 ? count : 10 * count, 1e3 * seconds, peak);
    }
  }
}

}  // namespace gpussl::test
