// RSA through the provider and the batch API, beside OpenSSL's default provider in the same run.
#include "benchmarks/rsa/sections.h"

int main(int argc, char** argv) {
  namespace test = gpussl::test;
  constexpr test::Section kSections[] = {
      {"latency", test::LatencySection},
      {"speed", test::SpeedSection},
      {"throughput", test::ThroughputSection},
      {"turns", test::TurnsSection},
      {"jobs", test::JobsSection},
      {"routing", test::RoutingSection},
      {"tail", test::TailSection},
      {"once", test::OnceSection},
      {"idle", test::IdleSection},
      {"against", test::AgainstSection},
      {"daemon", test::DaemonSection},
      {"flight", test::FlightSection},
      {"held", test::HeldSection},
      {"schemes", test::SchemesSection},
      {"rival", test::RivalSection},
      {"batch", test::BatchSection},
      {"peers", test::PeersSection},
      {"sizes", test::SizesSection},
      {"keys", test::KeysSection},
      {"many-keys", test::ManyKeysSection},
      {"payload", test::PayloadSection},
      {"steps", test::StepsSection},
      {"growth", test::GrowthSection},
  };
  return test::RunSections(argc, argv, kSections);
}
