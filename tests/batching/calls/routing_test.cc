// The routing policy, walked through loads with a made-up clock.
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <random>

#include "batching/calls/client/quiet_spell.h"
#include "batching/calls/routing/bulk_trial.h"
#include "batching/calls/routing/host_view.h"
#include "batching/calls/routing/load_meter.h"
#include "batching/calls/routing/poll_habit.h"
#include "batching/calls/routing/router.h"
#include "batching/schemes/latency_estimate.h"

namespace gpussl {
namespace {

constexpr Time kStart = Time(100s);

TEST(PolicyTest, DeviceWinsWhenQuickerOrWhenCallersWouldQueue) {
  EXPECT_EQ(WhyCpu({520us}, 380us, {1, 16}), std::nullopt);
  EXPECT_EQ(WhyCpu({250us}, 380us, {16, 16}), CpuReason::kCpuQuicker);
  EXPECT_EQ(WhyCpu({250us}, 380us, {32, 16}), std::nullopt);
  EXPECT_EQ(WhyCpu({250us, 600us}, 380us, {16, 16}), std::nullopt);
  EXPECT_EQ(WhyCpu({380us}, 380us, {1, 16}), CpuReason::kCpuQuicker);
  EXPECT_EQ(WhyCpu({20us}, 100us, {512, 16}), CpuReason::kCpuQuicker);
  EXPECT_EQ(WhyCpu({}, 100us, {512, 16}), CpuReason::kMeasuring);
}

TEST(PolicyTest, CrowdThatWouldQueueOnTheDeviceCountsThere) {
  EXPECT_EQ(BestLatency(1ms, 132, 264), 1ms + kHandOver);
  EXPECT_EQ(BestLatency(1ms, 2, 512), 128ms + kHandOver);
}

// Feed adds 1 ms of work every `period`, for 30 s.
Time Feed(LoadMeter& meter, Duration period) {
  Time now = kStart;
  for (; now < kStart + 30s; now += period) meter.Add(1ms, now);
  return now;
}

// ShareOnDevice runs a loop for two minutes, and returns the share of its time spent offloading.
double ShareOnDevice(Duration cpu_cost, Duration device_cost, Duration other_work) {
  BulkTrial trial;
  Duration on_device = {};
  for (Time now = kStart; now < kStart + 120s; now += other_work) {
    if (trial.WantsDevice(now)) {
      trial.RecordDevice(16384);
      now += device_cost;
      on_device += device_cost + other_work;
    } else {
      trial.RecordCpu(16384, cpu_cost);
      now += cpu_cost;
    }
  }
  return std::chrono::duration<double>(on_device) / 120s;
}

TEST(BulkTrialTest, KeepsTheDeviceOnlyWhileItGetsMoreDone) {
  EXPECT_GT(ShareOnDevice(150us, 80us, 10us), 0.99);
  EXPECT_LT(ShareOnDevice(150us, 140us, 10us), 0.005);
  EXPECT_LT(ShareOnDevice(150us, 2ms, 10us), 0.005);
  EXPECT_EQ(ShareOnDevice(150us, 10us, 200us), 0);  // Such a loop has other things to do.
}

TEST(LoadMeterTest, ThresholdIsATenthOfACore) {
  LoadMeter light;
  EXPECT_FALSE(light.IsHigh(Feed(light, 11ms)));
  LoadMeter heavy;
  const Time end = Feed(heavy, 8ms);
  EXPECT_TRUE(heavy.IsWorthADevice(end));
  EXPECT_TRUE(heavy.IsHigh(end + 1s));
  EXPECT_FALSE(heavy.IsHigh(end + 3s));
}

TEST(LoadMeterTest, ShortBurstStartsNoDevice) {
  LoadMeter meter;
  for (int i = 0; i < 150; ++i) meter.Add(1ms, kStart + i * 1ms);
  EXPECT_TRUE(meter.IsHigh(kStart + 150ms));
  EXPECT_FALSE(meter.IsWorthADevice(kStart + 150ms));
}

TEST(QuietSpellTest, BurstOfThirtyUsualSignaturesFitsAndSteadyLoadDoesNot) {
  const Scheme& scheme = *SchemeNamed("rsa2048");
  ASSERT_EQ(scheme.nominal_cost, 500us);
  QuietSpell spell;
  for (int i = 0; i < 30; ++i) ASSERT_EQ(spell.WhyQuiet(scheme), CpuReason::kLowLoad);
  int more = 0;
  while (more < 100'000 && spell.WhyQuiet(scheme)) ++more;
  EXPECT_LT(more, 100'000);
}

TEST(LatencyEstimateTest, FallsAtOnceAndRisesSlowlyWithLoneLaunches) {
  EXPECT_EQ(FollowLatency(920ms, 33ms, /*alone=*/false), 33ms);
  EXPECT_EQ(FollowLatency(320us, 1s, /*alone=*/false), 320us);
  EXPECT_EQ(FollowLatency(320us, 1s, /*alone=*/true), 330us);
}

// PollShare plays `calls` calls, of which each `every`th poll is displaced.
double PollShare(PollHabit& habit, int calls, int every) {
  int polls = 0;
  for (int i = 0; i < calls; ++i) {
    if (habit.WantsToPoll()) habit.Record(++polls % every == 0);
  }
  return static_cast<double>(polls) / calls;
}

TEST(PollHabitTest, PollsOnACoreOfItsOwnAndSleepsOnASharedOne) {
  PollHabit habit;
  EXPECT_EQ(PollShare(habit, 10'000, 5), 1);
  EXPECT_LT(PollShare(habit, 10'000, 1), 0.002);
  EXPECT_LT(PollShare(habit, 10'000, 2), 0.01);
  EXPECT_GT(PollShare(habit, 20'000, 100), 0.94);
}

class RouterTest : public testing::Test {
 protected:
  // DeviceShare plays `calls` calls, while `others` more callers are in theirs.
  double DeviceShare(int calls, int others, Duration cpu, Duration device, bool in_job = false) {
    std::deque<CallFacts> crowd(others, {.scheme = 1, .in_job = in_job});
    for (CallFacts& other : crowd) router_.Enter(other);
    int on_device = 0;
    for (int i = 0; i < calls; ++i) {
      CallFacts call = {.scheme = 1, .in_job = in_job};
      router_.Enter(call);
      if (!router_.WhyCpu(call, 350us, 132, now_)) {
        router_.RecordDevice(call, device, device);
        router_.RecordOtherWork(call.scheme, true, other_work_(true));
        ++on_device;
      } else if (router_.ShouldTimeCpu(call.scheme)) {
        router_.RecordCpu(call, cpu, cpu);
        router_.RecordOtherWork(call.scheme, false, other_work_(false));
      }
      router_.Leave(call);
      now_ += 400us;
    }
    for (const CallFacts& other : crowd) router_.Leave(other);
    return static_cast<double>(on_device) / calls;
  }

  Router router_{16};
  std::function<Duration(bool after_device)> other_work_ = [](bool) { return 0ns; };
  Time now_ = kStart;
};

TEST_F(RouterTest, OnlyProbesADeviceThatSeemsUnableToWin) {
  const double share = DeviceShare(10'000, 0, 250us, 380us);
  EXPECT_GT(share, 0);
  EXPECT_LT(share, 0.002);
}

TEST_F(RouterTest, FollowsTheCrowd) {
  EXPECT_GT(DeviceShare(10'000, 63, 250us, 400us), 0.99);
  EXPECT_LE(DeviceShare(1000, 3, 250us, 400us), 0.002);
  EXPECT_GT(DeviceShare(1000, 511, 250us, 1ms), 0.99);
}

TEST_F(RouterTest, LeavesASlowDeviceAndComesBack) {
  EXPECT_LT(DeviceShare(10'000, 0, 520us, 3ms), 0.02);
  EXPECT_LT(DeviceShare(10'000, 0, 520us, 3ms), 0.008) << "each further try is brief";
  EXPECT_GT(DeviceShare(10'000, 0, 520us, 400us), 0.9);
}

TEST_F(RouterTest, TriesLessOftenWhileEachTryIsVerySlow) {
  for (const Duration cpu : {520us, 300us}) {  // The device seems able to win, and then unable.
    DeviceShare(10'000, 0, cpu, 20ms);
    EXPECT_LT(DeviceShare(30'000, 0, cpu, 20ms) * 20ms / cpu, 0.05);
  }
  DeviceShare(4000, 0, 520us, 400us);
  EXPECT_GT(DeviceShare(1000, 0, 520us, 400us), 0.9);
}

TEST_F(RouterTest, CountsWhatOffloadingCostsTheCallersOtherWork) {
  other_work_ = [](bool after_device) { return after_device ? 520us : 270us; };
  DeviceShare(10'000, 0, 520us, 400us);
  EXPECT_LT(DeviceShare(20'000, 0, 520us, 400us), 0.02);
  EXPECT_GT(DeviceShare(10'000, 63, 520us, 400us), 0.99);
  other_work_ = [](bool /*after_device*/) { return 270us; };
  DeviceShare(10'000, 0, 520us, 400us);
  EXPECT_GT(DeviceShare(10'000, 0, 520us, 400us), 0.99);
}

TEST_F(RouterTest, SettlesWhereTheOtherWorkVariesWidely) {
  std::mt19937 random(1);
  other_work_ = [&](bool /*after_device*/) { return 100us + 1us * (random() % 1500); };
  EXPECT_GT(DeviceShare(100'000, 0, 520us, 400us), 0.99);
}

TEST_F(RouterTest, NoticesThatTheCpuHasBecomeQuicker) {
  EXPECT_GT(DeviceShare(1000, 0, 520us, 400us), 0.98);
  DeviceShare(3000, 0, 250us, 400us);
  EXPECT_LE(DeviceShare(1000, 0, 250us, 400us), 0.002);
}

TEST_F(RouterTest, LoneJobRarelyPausesAndOverlappingJobsDo) {
  const double alone = DeviceShare(10'000, 0, 250us, 380us, /*in_job=*/true);
  EXPECT_GT(alone, 0);
  EXPECT_LT(alone, 0.02);
  EXPECT_GT(DeviceShare(1000, 2, 250us, 380us, /*in_job=*/true), 0.98);
}

HostView After(const HostSample& sample, HostView view = {}) {
  for (int i = 0; i < 20; ++i) view.Update(sample);
  return view;
}

TEST(HostViewTest, ManyLightWorkersAddUp) {
  EXPECT_FALSE(After({100ms, 8ms, 0ms, 16, 4, 0.05}).load_is_high());
  const HostView view = After({100ms, 20ms, 0ms, 40, 4, 0.1});
  EXPECT_TRUE(view.load_is_high());
  EXPECT_FALSE(view.contended());
}

TEST(HostViewTest, SuddenLoadIsContendedAtItsFirstWholeSample) {
  HostView view = After({100ms});
  view.Update({100ms, 60ms, 0ms, 32, 4, 0.01});  // It began late in this one.
  EXPECT_TRUE(view.load_is_new());
  view.Update({40ms, 80ms, 0ms, 32, 4, 0.95});
  EXPECT_TRUE(view.contended());
  EXPECT_FALSE(After({100ms, 200ms, 0ms, 32, 4, 0.95}, view).load_is_new());
}

TEST(HostViewTest, OffloadDoesNotEndItsOwnCause) {
  const HostView saturated = After({100ms, 200ms, 0ms, 32, 4, 0.95});
  EXPECT_TRUE(saturated.cores_are_full());
  const HostView relieved = After({100ms, 0ms, 200ms, 32, 4, 0.45}, saturated);
  EXPECT_TRUE(relieved.contended());
  EXPECT_FALSE(relieved.cores_are_full());
  const HostView idle = After({100ms}, relieved);
  EXPECT_FALSE(idle.contended());
  EXPECT_FALSE(idle.load_is_high());
}

}  // namespace
}  // namespace gpussl
