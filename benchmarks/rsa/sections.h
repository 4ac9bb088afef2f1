// The parts of rsa_benchmark. Each prints a Markdown table.
#pragma once

#include "benchmarks/rsa/load.h"

namespace gpussl::test {

void LatencySection(const Bench& bench);
void ThroughputSection(const Bench& bench);
void TurnsSection(const Bench& bench);
void JobsSection(const Bench& bench);
void RoutingSection(const Bench& bench);
void TailSection(const Bench& bench);
void IdleSection(const Bench& bench);
void AgainstSection(const Bench& bench);

// These use the batch API.
void BatchSection(const Bench& bench);
void PeersSection(const Bench& bench);
void SizesSection(const Bench& bench);
void KeysSection(const Bench& bench);
void ManyKeysSection(const Bench& bench);
void PayloadSection(const Bench& bench);
void StepsSection(const Bench& bench);
void GrowthSection(const Bench& bench);

// These measure other processes.
void SpeedSection(const Bench& bench);
void OnceSection(const Bench& bench);
void DaemonSection(const Bench& bench);
void FlightSection(const Bench& bench);
void HeldSection(const Bench& bench);
void SchemesSection(const Bench& bench);
void RivalSection(const Bench& bench);

}  // namespace gpussl::test
