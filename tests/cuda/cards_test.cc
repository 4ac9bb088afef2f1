// GPUs and drivers other than the one at hand.
#include <gtest/gtest.h>

#include <thread>

#include "cuda/device/launch_time.h"
#include "cuda/device/plans.h"
#include "cuda/emulator/emulator_rsa_device.h"
#include "cuda/gpu/runtime.h"
#include "tests/support/direct_device.h"
#include "tests/support/each_device.h"

namespace gpussl::test {
namespace {

using rsa::Plan;
using namespace std::chrono_literals;

struct Card {
  const char* name;
  Limits limits;   // From NVIDIA's table of compute capabilities.
  int wide_sizes;  // How many of the smallest sizes have the wide plan.
};

constexpr Card kCards[] = {
    {"A100", {108, 2048, 64 << 10, 164 << 10, 1 << 10}, 2},
    {"A10", {72, 1536, 64 << 10, 100 << 10, 1 << 10}, 2},
    {"L4", {58, 1536, 64 << 10, 100 << 10, 1 << 10}, 2},
    {"H100", kHopperLimits, 4},
    {"B200", {148, 2048, 64 << 10, 228 << 10, 1 << 10}, 4},
    {"RTX5090", {170, 1536, 64 << 10, 100 << 10, 1 << 10}, 2},
};

class CardTest : public testing::TestWithParam<Card> {};

TEST_P(CardTest, OffersThePlansThatFit) {
  const Limits& limits = GetParam().limits;
  const auto device = OpenRsaEmulator(DeviceUse::kPayloads, limits);
  for (int size = 0; size < rsa::kSizes; ++size) {
    for (const Plan plan : rsa::kAllPlans) {
      SCOPED_TRACE(testing::Message() << "size " << size << ", plan " << static_cast<int>(plan));
      const bool expected = plan != Plan::kWide || size < GetParam().wide_sizes;
      EXPECT_EQ(device->info().latency[size][static_cast<int>(plan)] != 0ns, expected);
      if (!expected) {
        EXPECT_THROW(device->Start(0, {size, plan, 1, 1}), DeviceError);
      }
      EXPECT_LE(SharedBytesInUse(limits, size, plan), limits.shared_bytes);
    }
  }

  const RawKey& key = RawKey::OfSize(512);
  rsa::KeyImage image;
  const int size = ImageOf(key, image);
  device->StoreKey(0, image);
  for (const Plan plan : rsa::kAllPlans) {
    const Bytes input = key.RandomInput();
    FillTask(device->tasks(0)[0], 0, size, input);
    device->Start(0, {size, plan, 1, static_cast<int>(image.exponent_limbs)});
    AwaitVerdicts(*device, 0, 1);
    EXPECT_EQ(OutputOf(device->tasks(0)[0], size, key.bytes()), key.RaiseToD(input));
  }
}

DeviceInfo InfoOf(const Card& card) {
  DeviceInfo info = {.width = card.limits.multiprocessors};
  for (auto& plans : info.latency) std::ranges::fill(plans, 1ms);
  return info;
}

TEST_P(CardTest, LatencyPlanPutsUpToTwoHalvesOnAMultiprocessor) {
  DeviceInfo info = InfoOf(GetParam());
  const size_t full = info.width;
  EXPECT_EQ(PlanForCalls(info, 1, full, 0), Plan::kLatency);
  EXPECT_EQ(PlanForCalls(info, 1, full + 1, 0), Plan::kThroughput);
  EXPECT_EQ(PlanForCalls(info, 1, 10, 10), Plan::kThroughput);
  // A tuning file may have been measured with a plan that took one block for a task.
  EXPECT_EQ(PlanForCalls(info, 1, full + 1, 2 * info.width), Plan::kThroughput);
  info.latency[1][static_cast<int>(Plan::kLatency)] = {};
  EXPECT_EQ(PlanForCalls(info, 1, 1, 0), Plan::kThroughput);
}

TEST_P(CardTest, LaunchTimeFollowsSizeAndWidth) {
  const DeviceInfo info = InfoOf(GetParam());
  EXPECT_EQ(LaunchTime(info, {1, Plan::kLatency, 1}), 1ms);
  EXPECT_EQ(LaunchTime(info, {1, Plan::kLatency, 1, rsa::PrimeLimbs(1) / 2}), 500us);
  EXPECT_EQ(LaunchTime(info, {1, Plan::kLatency, info.width}), 2ms);
  EXPECT_EQ(LaunchTime(info, {1, Plan::kThroughput, 2 * info.width}), 1ms);
  EXPECT_EQ(LaunchTime(info, {1, Plan::kThroughput, 20 * info.width}), 10ms);
  EXPECT_EQ(LaunchTime(info, {1, Plan::kWide, 96 * info.width}), 3ms);
}

TEST(WidePlanTest, IsForLaunchesThatFillHalfItsRows) {
  std::vector<rsa::Task> tasks(256);
  for (const uint32_t group : {256, 64, 32, 16, 1}) {
    for (uint32_t i = 0; i < tasks.size(); ++i) tasks[i].key = i / group;
    EXPECT_EQ(FillsWideBlocks(1, tasks), group >= 32) << group;
    EXPECT_EQ(FillsWideBlocks(3, tasks), group >= 64) << group;
  }
}

TEST(WidePlanTest, LeavesWhatOutgrowsItsWorkspaceToTheThroughputPlan) {
  std::vector<rsa::Task> tasks(rsa::kWidePairs);
  for (uint32_t i = 0; i < tasks.size(); ++i) tasks[i].key = i;
  Segments segments;
  rsa::Launch launch = {1, Plan::kWide, rsa::kWidePairs - 1};
  EXPECT_EQ(Arrange(launch, tasks, segments), launch.count);
  EXPECT_EQ(launch.plan, Plan::kWide);
  EXPECT_EQ(tasks[5].place, 10U);
  ++launch.count;
  static_cast<void>(Arrange(launch, tasks, segments));
  EXPECT_EQ(launch.plan, Plan::kThroughput);
}

INSTANTIATE_TEST_SUITE_P(Cards, CardTest, testing::ValuesIn(kCards),
                         [](const auto& row) { return row.param.name; });

TEST(DriverTest, OneThatIsTooOldIsNamedWithBothVersions) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto text = [](int version) {
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  };
  for (const cudaError_t status : {cudaErrorInsufficientDriver, cudaErrorUnsupportedPtxVersion,
                                   cudaErrorCallRequiresNewerDriver}) {
    try {
      Check(status, "to launch a kernel");
      ADD_FAILURE() << status;
    } catch (const DeviceError& error) {
      const std::string both = text(driver) + " and gpussl needs " + text(CUDART_VERSION);
      EXPECT_NE(std::string(error.what()).find(both), std::string::npos) << error.what();
    }
  }
}

class ContextTest : public EachDevice {};

// Giving such a thread "its GPU 0" back would start a context there.
TEST_P(ContextTest, ThreadThatHadNoneIsLeftWithNone) {
  auto device = OpenRsaDevice(device_number(), DeviceUse::kCalls);
  EXPECT_NE(CurrentContext(), nullptr);
  std::thread([&] {
    device->StoreKey(0, {});
    FillTask(device->tasks(0)[0], 0, 0, {});
    device->Start(0, {0, Plan::kLatency, 1});
    AwaitVerdicts(*device, 0, 1);
    device->CheckHealth(0);
    device.reset();
    EXPECT_EQ(CurrentContext(), nullptr);
  }).join();
}

INSTANTIATE_TEST_SUITE_P(Gpu, ContextTest, testing::Values("auto"));

}  // namespace
}  // namespace gpussl::test
