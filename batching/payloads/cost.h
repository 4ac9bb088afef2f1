// What messages cost on each side, and how offload=auto divides them. Nothing here reads a clock.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gpussl::payloads {

// Times for a byte, in nanoseconds. Untuned, they are round figures for a server with PCIe 4.
struct Speeds {
  double core_ns = 1;    // Of CBC encryption, on one core.
  double thread_ns = 0;  // The same on one of the device's threads.
  double bus_ns = 0.05;
  int width = 1;  // The device's threads that run side by side.
};

struct Cost {
  void Add(const Cost& other) {
    weight += other.weight;
    messages += other.messages;
    bytes += other.bytes;
    core_ns += other.core_ns;
    thread_ns += other.thread_ns;
    longest_core_ns = std::max(longest_core_ns, other.longest_core_ns);
    latency_ns = std::max(latency_ns, other.latency_ns);
  }

  double messages = 0, bytes = 0;  // The bytes are those that are streamed over the bus.
  double core_ns = 0, thread_ns = 0;
  double longest_core_ns = 0, latency_ns = 0;  // Of the slowest message, on each side.
  uint64_t weight = 0;
};

struct Host {
  size_t cores, cpu_threads;
  size_t devices;
  size_t cpu_backlog;  // Payloads that wait for the CPU's threads.
};

// Who takes a payload's messages of one family. With both, each takes more as it has room.
struct Division {
  bool devices;
  size_t cpu_threads;
};

// `staged` says that the data is in ordinary memory, which cores must copy for the device.
constexpr Division Divide(const Cost& cost, bool staged, const Speeds& speeds, const Host& host) {
  constexpr double kStagingNs = 0.4;  // For a core to copy a byte in and out.
  constexpr double kDeviceMessageNs = 60;
  constexpr double kLaunchNs = 120e3;
  constexpr double kTurnNs = 100e3;
  const auto real = [](size_t value) { return static_cast<double>(value); };
  const Division cpu_alone = {false, host.cpu_threads};

  const double staging = staged ? cost.bytes * kStagingNs : 0;
  if (cost.core_ns <= staging && 2 * host.cpu_threads > host.cores) return cpu_alone;
  const double threads = real(host.cpu_threads);
  const double cpu = std::max(cost.core_ns / threads, cost.longest_core_ns) +
                     kTurnNs * real(host.cpu_backlog) / threads;
  const double copiers = std::clamp(cost.bytes / (2 << 20), 1.0, real(host.cores));
  const double latency = kLaunchNs + cost.latency_ns;
  const double device =
      latency + std::max({cost.bytes * speeds.bus_ns, staging / copiers,
                          cost.thread_ns / speeds.width, cost.messages * kDeviceMessageNs});
  if (std::min(cpu, device) <= std::max({1e6, 2 * latency, 8 * cost.longest_core_ns})) {
    return cpu < device ? cpu_alone : Division{true, 0};
  }
  // The lanes need cores too, and where the CPU would add little they need them more.
  constexpr double kLeastPart = 1.0 / 20;
  const size_t for_lanes = staged && cost.bytes != 0 ? 0 : 2 * host.devices;
  const size_t spare = host.cores - std::min(for_lanes, host.cores - 1);
  return {true, device < kLeastPart * cpu ? 1 : std::min(host.cpu_threads, spare)};
}

}  // namespace gpussl::payloads
