// AES and HMAC through the batch API and the provider, beside OpenSSL in the same run.
#include "benchmarks/bulk/sections.h"

int main(int argc, char** argv) {
  namespace test = gpussl::test;
  constexpr test::Section kSections[] = {
      {"rates", test::RatesSection},   {"sizes", test::SizesSection},
      {"mixed", test::MixedSection},   {"ordinary", test::OrdinarySection},
      {"growth", test::GrowthSection}, {"provider", test::ProviderSection},
      {"jobs", test::JobsSection}};
  return test::RunSections(argc, argv, kSections);
}
