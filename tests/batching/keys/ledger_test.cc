// The audit's lines for refusals, however many there are.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "batching/keys/grant.h"

namespace gpussl::test {
namespace {

TEST(LedgerTest, AFloodOfRefusalsIsCountedInFewLinesAndHidesNobodyElse) {
  const std::string path = testing::TempDir() + "gpussl-audit-" + std::to_string(getpid());
  Ledger ledger;
  ledger.audit.emplace(path);
  for (int second = 0; second < 5; ++second) {
    for (int i = 0; i < 2000; ++i) ledger.Refuse({}, {.uid = 7}, nullptr, "no");
    ledger.Refuse({}, {.uid = 8}, nullptr, "no");
    ledger.EndSecond();
  }
  size_t lines = 0, flood = 0, others = 0;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line); ++lines) {
    constexpr std::string_view kCount = "\"count\": ";
    const size_t at = line.find(kCount);
    const size_t count = at == std::string::npos ? 1 : std::stoul(line.substr(at + kCount.size()));
    (line.find("\"uid\": 7") != std::string::npos ? flood : others) += count;
  }
  std::filesystem::remove(path);
  EXPECT_EQ(flood, 10'000U);
  EXPECT_EQ(others, 5U);
  EXPECT_LT(lines, 1100U);
}

}  // namespace
}  // namespace gpussl::test
