// How many full TLS handshakes a server makes with a GPU and without, from what each part costs.
// These functions read no clock. All times are seconds.
#pragma once

#include <algorithm>

namespace gpussl {

struct ServerCosts {
  int cores = 1;
  double signature = 0;        // A core's time for one.
  double rest = 0;             // Its time for all else in a connection.
  double crowded_rest = rest;  // The same where workers sleep, and find the caches cold on waking.
};

struct GpuCosts {
  double latency = 0;    // From a call to its answer.
  double hand_over = 0;  // The CPU time that each call takes, in the caller and the daemon.
  double launch = 0;     // The daemon's CPU time for a launch.
  double peak_rate = 0;  // Calls a second.
};

constexpr double RateOnCpu(ServerCosts server) {
  return server.cores / (server.rest + server.signature);
}

// A worker has one handshake in hand, and is held for the GPU's latency whether it polls or sleeps.
// So the workers, the cores or the GPU set the limit.
constexpr double RateOffloaded(ServerCosts server, GpuCosts gpu, int workers) {
  // Each call has a launch to itself until the daemon's thread is busy all the time. From then on
  // calls share launches, and the daemon costs one core.
  const auto rate = [&](int at_once, double each) {
    return std::max(at_once / (each + gpu.launch), (at_once - 1) / each);
  };
  const double on_core =
      (workers > server.cores ? server.crowded_rest : server.rest) + gpu.hand_over;
  return std::min(
      {rate(workers, on_core + gpu.latency), rate(server.cores, on_core), gpu.peak_rate});
}

// Routing keeps to the CPU if that is quicker.
constexpr double RateWithGpu(ServerCosts server, GpuCosts gpu, int workers) {
  return std::max(RateOffloaded(server, gpu, workers), RateOnCpu(server));
}

struct RelayCosts {
  double round_trip = 0;  // The network's.
  double latency = 0;     // What the relay and the gateway add to it.
  double message = 0;     // The relay's CPU time for a message and its answer.
};

// A front end has no key, and so no CPU to keep to. Its calls share the relay's messages as they
// would share launches.
constexpr double RateBehindRelay(ServerCosts server, GpuCosts gpu, RelayCosts relay, int workers) {
  gpu.latency += relay.round_trip + relay.latency;
  gpu.launch = relay.message;
  return RateOffloaded(server, gpu, workers);
}

// TunedWorkers is the count that docs/servers.md recommends.
constexpr int TunedWorkers(int cores) { return std::max(cores, std::min(8 * cores, 256)); }

}  // namespace gpussl
