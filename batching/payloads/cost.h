// What messages cost on each side, and how offload=auto divides them. Nothing here reads a clock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "batching/schemes/scheme.h"

namespace gpussl::payloads {

// Times for a byte, in nanoseconds. Untuned, they are round figures for a server with PCIe 4.
struct Speeds {
  double core_ns = 1;    // Of CBC encryption, on one core.
  double thread_ns = 0;  // The same on one of the device's threads.
  double bus_ns = 0.05;
  int width = 1;  // The device's threads that run side by side.
};

// Of one message, or of several.
struct Cost {
  void Add(const Cost& other) {
    if (messages == 0) first_scheme = other.first_scheme;
    messages += other.messages;
    weight += other.weight;
    bytes += other.bytes;
    core_ns += other.core_ns;
    thread_ns += other.thread_ns;
    longest_core_ns = std::max(longest_core_ns, other.longest_core_ns);
    latency_ns = std::max(latency_ns, other.latency_ns);
  }

  size_t messages = 0;
  uint64_t weight = 0;
  double bytes = 0;                      // Those that are streamed over the bus.
  double core_ns = 0;                    // If one core did it all.
  double thread_ns = 0;                  // If one of the device's threads did.
  double longest_core_ns = 0;            // Of the slowest message, on a core.
  double latency_ns = 0;                 // The same on the device.
  const Scheme* first_scheme = nullptr;  // Of the first message's private key. Few payloads mix.
};

struct Host {
  size_t cores;
  size_t cpu_threads;
  size_t devices;
  size_t cpu_backlog;  // Payloads that wait for the CPU's threads.
};

// Who takes a payload's messages of one family. With both, each takes more as it has room.
struct Division {
  bool devices;
  size_t cpu_threads;
};

// The time in which the CPU's threads alone would finish.
constexpr double CpuNs(const Cost& cost, const Host& host) {
  constexpr double kTurnNs = 100e3;  // Of each payload that is ahead.
  const auto threads = static_cast<double>(host.cpu_threads);
  const double waiting = kTurnNs * static_cast<double>(host.cpu_backlog) / threads;
  return waiting + std::max(cost.core_ns / threads, cost.longest_core_ns);
}

// The same for a device, once it has begun. That is the time of its slowest stage.
constexpr double DeviceNs(const Cost& cost, double staging_ns, const Speeds& speeds,
                          const Host& host) {
  constexpr double kMessageNs = 60;  // For a lane to describe one.
  constexpr double kBytesForACopier = 2 << 20;
  const double copiers =
      std::clamp(cost.bytes / kBytesForACopier, 1.0, static_cast<double>(host.cores));
  return std::max({cost.bytes * speeds.bus_ns, staging_ns / copiers, cost.thread_ns / speeds.width,
                   static_cast<double>(cost.messages) * kMessageNs});
}

// `staged` says that the data is in ordinary memory, which cores must copy for the device.
constexpr Division Divide(const Cost& cost, bool staged, const Speeds& speeds, const Host& host) {
  constexpr double kStagingNs = 0.4;  // For a core to copy a byte in and out.
  constexpr double kLaunchNs = 120e3;
  constexpr double kLeastToShareNs = 1e6;
  const Division cpu_alone = {.devices = false, .cpu_threads = host.cpu_threads};
  const Division devices_alone = {.devices = true, .cpu_threads = 0};

  const double staging = staged ? cost.bytes * kStagingNs : 0;
  if (cost.core_ns <= staging && 2 * host.cpu_threads > host.cores) return cpu_alone;

  const double latency = kLaunchNs + cost.latency_ns;
  const double cpu = CpuNs(cost, host);
  const double device = latency + DeviceNs(cost, staging, speeds, host);
  // In a brief payload, one side's last slice would outlast all that sharing gains.
  const double brief = std::max({kLeastToShareNs, 2 * latency, 8 * cost.longest_core_ns});
  if (std::min(cpu, device) <= brief) return cpu < device ? cpu_alone : devices_alone;

  // The lanes need cores too, and where the CPU would add little they need them more.
  constexpr double kLeastPart = 1.0 / 20;
  if (device < kLeastPart * cpu) return {.devices = true, .cpu_threads = 1};
  const size_t for_lanes = staged && cost.bytes != 0 ? 0 : 2 * host.devices;
  const size_t spare = host.cores - std::min(for_lanes, host.cores - 1);
  return {.devices = true, .cpu_threads = std::min(host.cpu_threads, spare)};
}

}  // namespace gpussl::payloads
