// RSA through the provider, beside OpenSSL's default provider in the same run.

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "batching/system/threads.h"
#include "benchmarks/rsa/sections.h"

namespace gpussl::test {
namespace {

constexpr std::pair<std::string_view, void (*)(const Bench&)> kSections[] = {
    {"latency", LatencySection}, {"speed", SpeedSection}, {"throughput", ThroughputSection},
    {"routing", RoutingSection}, {"once", OnceSection},   {"idle", IdleSection},
    {"daemon", DaemonSection},
};

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "an unnamed processor";
}

int Usage() {
  std::fputs(
      "usage: rsa_benchmark [--device LIST] [--scale FACTOR] [SECTION]...\n"
      "Sections: latency speed throughput routing once idle daemon (default: all).\n"
      "--scale multiplies the length of each measurement.\n",
      stderr);
  return 2;
}

int Run(const std::vector<std::string>& arguments) {
  std::string device = "auto";
  double scale = 1;
  std::vector<std::string> chosen;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--device" && i + 1 < arguments.size()) {
      device = arguments[++i];
    } else if (arguments[i] == "--scale" && i + 1 < arguments.size()) {
      scale = std::strtod(arguments[++i].c_str(), nullptr);
    } else if (std::ranges::count(kSections, arguments[i], [](auto& s) { return s.first; }) != 0) {
      chosen.push_back(arguments[i]);
    } else {
      return Usage();
    }
  }
  if (scale <= 0) return Usage();

  const DescriptorLimit room(RLIM_INFINITY);
  setvbuf(stdout, nullptr, _IOLBF, 0);

  const Bench bench(device, scale);
  Measure({bench.always, {&RawKey::OfSize(1024), 1}}, Operation::kSign, {1}, 0ms, 1ms);
  std::printf("%s, %d cores; %s; device %s", ProcessorName().c_str(), CountProcessCores(),
              OpenSSL_version(OPENSSL_VERSION), bench.always.Text("devices").c_str());
  for (const auto& [name, section] : kSections) {
    if (!chosen.empty() && std::ranges::count(chosen, name) == 0) continue;
    std::puts("");
    section(bench);
  }
  const std::string stats = bench.always.Text("stats");
  std::printf("\nCounters: %s}\n", stats.substr(0, stats.find(R"(, "aes")")).c_str());
  return 0;
}

}  // namespace

Bench::Bench(std::string device_name, double time_scale)
    : device(std::move(device_name)),
      scale(time_scale),
      always(Context::With({{"device", device}, {"offload", "always"}})),
      never(Context::With({{"device", device}, {"offload", "never"}})),
      automatic(Context::With({{"device", device}})) {}

}  // namespace gpussl::test

int main(int argc, char** argv) try {
  return gpussl::test::Run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "rsa_benchmark: %s\n", error.what());
  return 1;
}
