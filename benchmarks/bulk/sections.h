// The parts of bulk_benchmark.
#pragma once

#include "benchmarks/bench.h"

namespace gpussl::test {

// These use the batch API.
void RatesSection(const Bench& bench);
void SizesSection(const Bench& bench);
void MixedSection(const Bench& bench);
void OrdinarySection(const Bench& bench);
void GrowthSection(const Bench& bench);

// These use the provider.
void ProviderSection(const Bench& bench);
void JobsSection(const Bench& bench);

}  // namespace gpussl::test
