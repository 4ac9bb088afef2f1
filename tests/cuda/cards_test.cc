// GPUs and drivers other than the one at hand.
#include <gtest/gtest.h>

#include <deque>
#include <thread>

#include "cuda/base/secret_pages.h"
#include "cuda/device/plans.h"
#include "cuda/emulator/emulated_processor.h"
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
    {"H100", {132, 2048, 64 << 10, 228 << 10, 1 << 10}, 4},
    {"B200", {148, 2048, 64 << 10, 228 << 10, 1 << 10}, 4},
    {"RTX5090", {170, 1536, 64 << 10, 100 << 10, 1 << 10}, 2},
};

class CardTest : public testing::TestWithParam<Card> {};

TEST_P(CardTest, OffersThePlansThatFit) {
  const Limits& limits = GetParam().limits;
  const auto device = OpenRsaOn([&](int streams) { return OpenEmulatedProcessor(streams, limits); },
                                DeviceUse::kPayloads);
  for (int size = 0; size < rsa::kSizes; ++size) {
    for (const Plan plan : rsa::kAllPlans) {
      SCOPED_TRACE(testing::Message() << "size " << size << ", plan " << static_cast<int>(plan));
      const bool expected = plan != Plan::kWide || size < GetParam().wide_sizes;
      EXPECT_EQ(device->info().latency[size][static_cast<int>(plan)] != 0ns, expected);
      if (!expected) {
        EXPECT_THROW(device->Start(0, {size, plan, 1, 1}), DeviceError);
      }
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

TEST(ThroughputPlanTest, SeveralBlocksOfEachSizeFitAnH100) {
  const Limits& h100 = std::ranges::find(kCards, std::string_view("H100"), &Card::name)->limits;
  for (int size = 0; size < rsa::kSizes; ++size) {
    const Kernel kernel = KernelFor(h100, size, Plan::kThroughput).value_or(Kernel());
    ASSERT_GE(kernel.resident_blocks, 2) << size;
    EXPECT_EQ(ResidentBlocks(h100, kernel), kernel.resident_blocks) << size;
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
  EXPECT_EQ(LaunchTime(info, {1, Plan::kWide, 3 * 96 * info.width}), 3ms);
}

// Its table does not fit their shared memory, so other cards have a kernel of their own.
TEST(WidePlanTest, SignsWithRsa2048OnACardWithLittleSharedMemory) {
  const Limits limits = kCards[1].limits;
  EXPECT_LT(KernelFor(limits, 1, Plan::kWide)->shared_bytes,
            KernelFor(kEmulatedLimits, 1, Plan::kWide)->shared_bytes);
  const auto device = OpenRsaOn([&](int streams) { return OpenEmulatedProcessor(streams, limits); },
                                DeviceUse::kPayloads);
  const RawKey key = RawKey::Generate(513, 300);
  rsa::KeyImage image;
  ASSERT_EQ(ImageOf(key, image), 1);
  device->StoreKey(0, image);
  const Bytes input = key.RandomInput();
  FillTask(device->tasks(0)[0], 0, 1, input);
  device->Start(0, {1, Plan::kWide, 1, static_cast<int>(image.exponent_limbs)});
  AwaitVerdicts(*device, 0, 1);
  EXPECT_EQ(OutputOf(device->tasks(0)[0], 1, key.bytes()), key.RaiseToD(input));
}

// It has an H100's limits and streams, runs no kernel, and counts the memory that it is asked for.
class CountingProcessor final : public Processor {
 public:
  CountingProcessor(int streams, size_t& bytes)
      : info_{"H100", kCards[3].limits, streams, false}, bytes_(bytes) {}

  [[nodiscard]] const Info& info() const override { return info_; }
  [[nodiscard]] void* Pin(size_t bytes) override { return memory_.emplace_back(bytes).data(); }
  [[nodiscard]] void* Allocate(size_t bytes) override {
    bytes_ += bytes;
    return Pin(bytes);
  }
  void Upload(void* /*to*/, std::span<const std::byte> /*bytes*/) override {}
  void Clear(void* /*at*/, size_t /*bytes*/) override {}
  void Load(const Kernel& /*kernel*/, int /*shared_percent*/) override {}
  // The tasks are the first thing to be pinned.
  void Launch(int /*stream*/, std::span<const Step> /*steps*/,
              std::span<const std::byte> /*arguments*/) override {
    for (rsa::Task& task : std::span(reinterpret_cast<rsa::Task*>(memory_[0].data()), 4096)) {
      task.verdict = kTaskFailedCheck;
    }
  }
  void CheckHealth(int /*stream*/) override {}

 private:
  const Info info_;
  size_t& bytes_;
  std::deque<SecretBytes> memory_;
};

TEST(GpuMemoryTest, GrowsWithTheKeys) {
  size_t bytes = 0;
  const auto device =
      OpenRsaOn([&](int streams) { return std::make_unique<CountingProcessor>(streams, bytes); },
                DeviceUse::kPayloads);
  const rsa::KeyImage image = {};
  device->StoreKey(0, image);
  const size_t with_one_key = bytes;
  EXPECT_LT(with_one_key, 128U << 20);
  for (int round = 0; round < 2; ++round) {
    for (uint32_t index = 0; index < 1000; ++index) device->StoreKey(index, image);
    EXPECT_GT(bytes, with_one_key + 900 * sizeof(image));
    EXPECT_LT(bytes, with_one_key + 2100 * sizeof(image));
  }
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
