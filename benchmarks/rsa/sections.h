// The parts of rsa_benchmark. Each prints a Markdown table.
#pragma once

#include <string>

#include "benchmarks/rsa/load.h"

namespace gpussl::test {

struct Bench {
  Bench(std::string device_name, double time_scale);

  [[nodiscard]] Duration Scaled(Duration duration) const {
    return std::chrono::duration_cast<Duration>(duration * scale);
  }

  const std::string device;
  const double scale;
  const Context stock = Context::Stock();
  const Context control = Context::Stock();  // Measured against `stock`, it shows the noise.
  const Context always, never, automatic;
};

void LatencySection(const Bench& bench);
void ThroughputSection(const Bench& bench);
void RoutingSection(const Bench& bench);
void IdleSection(const Bench& bench);

// These measure other processes.
void SpeedSection(const Bench& bench);
void OnceSection(const Bench& bench);
void DaemonSection(const Bench& bench);

}  // namespace gpussl::test
