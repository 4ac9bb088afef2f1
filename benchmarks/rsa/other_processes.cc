// Sections that measure openssl speed, a short-lived program and the daemon.
#include <openssl/pem.h>

#include <cstdio>
#include <deque>
#include <fstream>
#include <sstream>
#include <thread>

#include "benchmarks/rsa/sections.h"
#include "tests/support/daemon_process.h"
#include "tests/support/subprocess.h"

namespace gpussl::test {
namespace {

// SpeedOf reads the line "+R1:count:bits:seconds", and does not wait for the public operations.
double SpeedOf(std::vector<std::string> options, const std::vector<std::string>& variables) {
  options.insert(options.begin(), {"openssl", "speed", "-elapsed", "-mr"});
  options.emplace_back("rsa2048");
  const std::string line = Subprocess(options, variables).ReadUntil("+R1:");
  return std::stod(line.substr(4)) / std::stod(line.substr(line.rfind(':') + 1));
}

struct Once {
  double millis, kibibytes, threads, cuda;
};

Once SignOnce(const std::string& configuration, const std::string& key) {
  const Time start = Clock::now();
  Subprocess child({BuildDirectory() / "benchmarks/sign_once", key},
                   {"OPENSSL_CONF=" + configuration});
  std::istringstream report(child.ReadAll());
  Require(child.Wait() == 0, "sign_once");
  Once once = {std::chrono::duration<double, std::milli>(Clock::now() - start).count()};
  report >> once.kibibytes >> once.threads >> once.cuda;
  return once;
}

double StatusField(pid_t pid, const std::string& name) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return std::stod(line.substr(name.size()));
  }
  return 0;
}

// HoldKeys connects 256 clients, which between them load and use `keys`.
void HoldKeys(DaemonProcess& daemon, std::span<const RawKey> keys) {
  constexpr int kClients = 256;
  std::deque<Context> clients;
  std::deque<Subject> subjects;
  for (int i = 0; i < kClients; ++i) {
    // Contexts whose settings differ each make a connection of their own.
    clients.push_back(Context::With({{"socket", daemon.socket()},
                                     {"offload", "always"},
                                     {"deadline_ms", std::to_string(10'000 + i)}}));
    const size_t first = keys.size() * i / kClients;
    subjects.emplace_back(clients.back(),
                          keys.subspan(first, keys.size() * (i + 1) / kClients - first));
    const int jobs = static_cast<int>(subjects.back().keys.size());
    Measure(subjects.back(), Operation::kSign, {1, jobs}, 0ms, 1ms);
  }
  const std::string status = daemon.Status("--prometheus");
  const auto gauge = [&](const std::string& name) {
    const size_t end = status.find('\n', status.find('\n' + name) + 1);
    return std::stod(status.substr(status.rfind(' ', end)));
  };
  std::printf("\nWith %.0f clients and %.0f keys, the daemon's peak resident memory is %.0f MiB.\n",
              gauge("gpussl_clients"), gauge("gpussl_device_keys"),
              StatusField(daemon.process().pid(), "VmHWM:") / 1024);
}

}  // namespace

void SpeedSection(const Bench& bench) {
  std::vector<std::string> variables = {"OPENSSL_MODULES=" + BuildDirectory().string(),
                                        "GPUSSL_SOCKET=none"};
  if (bench.device != "auto") variables.push_back("GPUSSL_DEVICE=" + bench.device);
  const std::string seconds = std::to_string(std::max<int64_t>(bench.Scaled(10s) / 1s, 1));
  const double ours =
      SpeedOf({"-provider", "gpussl", "-async_jobs", "512", "-seconds", seconds}, variables);
  std::printf(
      "openssl speed -elapsed -async_jobs 512 rsa2048: %.0f signatures/s with -provider gpussl "
      "(%s s, start included), %.0f without.\n",
      ours, seconds.c_str(), SpeedOf({"-async_jobs", "512", "-seconds", "1"}, {}));
  const double alone = SpeedOf({"-provider", "gpussl", "-seconds", seconds}, variables);
  const double stock = SpeedOf({"-seconds", "1"}, {});
  std::printf("With no jobs: %.0f with -provider gpussl, %.0f without, a ratio of %.2f.\n", alone,
              stock, alone / stock);
}

void OnceSection(const Bench& bench) {
  const TemporaryDirectory directory;
  const std::string key = directory / "key.pem";
  Require(PEM_write_bio_PrivateKey(OsslPtr<BIO, BIO_free>(BIO_new_file(key.c_str(), "w")).get(),
                                   RawKey::OfSize(2048).Import(nullptr).get(), nullptr, nullptr, 0,
                                   nullptr, nullptr) == 1,
          "writing a key");
  const std::string stock = directory.Write("stock.cnf", StockConfiguration());
  const std::string ours =
      directory.Write("ours.cnf", Configuration({{"socket", directory / "no"}}));

  std::puts(
      "A process that reads a key and signs once; medians of interleaved pairs\n\n"
      "| | Time added ms | Memory added KiB | Threads | CUDA loaded |\n|---|---|---|---|---|");
  for (const auto& [name, configuration] : {std::pair("gpussl", ours), {"default again", stock}}) {
    std::vector<double> millis;
    std::vector<double> kibibytes;
    Once with = {};
    for (int pair = 0; pair < bench.Scaled(100ns).count() + 1; ++pair) {
      const Once without = SignOnce(stock, key);
      with = SignOnce(configuration, key);
      millis.push_back(with.millis - without.millis);
      kibibytes.push_back(with.kibibytes - without.kibibytes);
    }
    std::printf("| %s | %.2f | %.0f | %.0f | %s |\n", name, Median(millis), Median(kibibytes),
                with.threads, with.cuda != 0 ? "yes" : "no");
  }
}

// An H100 gives each half of 66 operations a multiprocessor, and holds twice as many.
void FlightSection(const Bench& bench) {
  DaemonProcess daemon(bench.device);
  daemon.Start();
  const Context remote = Context::With({{"socket", daemon.socket()}, {"offload", "always"}});
  Heading("Median latency of a signature through the daemon, blocking threads",
          {"Bits", "In flight", "ms", "On device"});
  for (const int bits : {2048, 3072, 4096}) {
    const Subject subject(remote, {&RawKey::OfSize(bits), 1});
    for (const int threads : {1, 32, 67, 100, 132}) {
      if (threads > 32 && bits != 2048) break;
      const Measurement result =
          Measure(subject, Operation::kSign, {threads}, 30ms, bench.Scaled(250ms));
      std::printf("| %d | %d | %.3f | %.1f%% |\n", bits, threads, result.median_ms,
                  100 * result.device_share);
    }
  }
}

void DaemonSection(const Bench& bench) {
  DaemonProcess daemon(bench.device);
  daemon.Start();
  const Context remote = Context::With({{"socket", daemon.socket()}, {"offload", "always"}});
  std::puts(
      "One RSA-2048 signature at a time, through the daemon and embedded; medians of interleaved "
      "pairs\n\n| Caller | Daemon ms | Embedded ms | Added us | Embedded again, added us |\n"
      "|---|---|---|---|---|");
  const Subject through(remote, {&RawKey::OfSize(2048), 1});
  const Subject embedded(bench.always, {&RawKey::OfSize(2048), 1});
  for (const int jobs : {0, 1}) {
    const auto latency = [&](const Subject& subject) {
      const Measurement result =
          Measure(subject, Operation::kSign, {1, jobs}, 20ms, bench.Scaled(100ms));
      Require(result.device_share == 1, "using the device");
      return result.median_ms;
    };
    std::vector<double> theirs;
    std::vector<double> ours;
    std::vector<double> added;
    std::vector<double> noise;
    for (int pair = 0; pair < 7; ++pair) {
      theirs.push_back(latency(through));
      ours.push_back(latency(embedded));
      added.push_back(1e3 * (theirs.back() - ours.back()));
      noise.push_back(1e3 * (latency(embedded) - ours.back()));
    }
    std::printf("| %s | %.3f | %.3f | %.1f | %.1f |\n", jobs == 0 ? "thread" : "ASYNC job",
                Median(theirs), Median(ours), Median(added), Median(noise));
  }
  HoldKeys(daemon, RawKey::Many(2048, bench.device == "emulator" ? 256 : 10'000));
}

}  // namespace gpussl::test
