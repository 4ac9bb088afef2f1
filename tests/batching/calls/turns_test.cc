// A user's turns on the daemon's CPU.
#include "batching/calls/executors/turns.h"

#include <gtest/gtest.h>

#include <future>

#include "batching/common/system/clock.h"

namespace gpussl::test {
namespace {

class TurnsTest : public testing::Test {
 protected:
  void SetUp() override {
    if (get_nprocs_conf() < 2) GTEST_SKIP() << "needs two cores";
  }

  static void Fill(Turns& turns, int core, std::vector<Turns::Turn>& held) {
    for (int i = 0; i < Turns::kForEachCore; ++i) held.push_back(turns.Await(core));
  }
  // The thread gives its turn back at once.
  static std::future<void> Queue(Turns& turns, std::optional<int> core) {
    return std::async(std::launch::async, [&turns, core] { std::ignore = turns.Await(core); });
  }
  static bool Ends(const std::future<void>& thread, Duration within) {
    return thread.wait_for(within) == std::future_status::ready;
  }
};

TEST_F(TurnsTest, AQueueForOneCoreLeavesTheOthersTheirTurns) {
  Turns turns(2);
  std::future<void> queued[2 * Turns::kForEachCore];
  std::vector<Turns::Turn> held;
  Fill(turns, 0, held);
  for (std::future<void>& each : queued) each = Queue(turns, 0);
  for (const std::future<void>& each : queued) EXPECT_FALSE(Ends(each, 20ms));
  Fill(turns, 1, held);
  held.clear();
  for (const std::future<void>& each : queued) EXPECT_TRUE(Ends(each, 10s));
}

TEST_F(TurnsTest, AQuotaBoundsTheTurnsOfAllCoresTogether) {
  Turns turns(1);
  std::vector<Turns::Turn> held;
  Fill(turns, 0, held);
  const std::future<void> queued[] = {Queue(turns, 1), Queue(turns, std::nullopt)};
  for (const std::future<void>& each : queued) EXPECT_FALSE(Ends(each, 20ms));
  held.pop_back();
  for (const std::future<void>& each : queued) EXPECT_TRUE(Ends(each, 10s));
}

}  // namespace
}  // namespace gpussl::test
