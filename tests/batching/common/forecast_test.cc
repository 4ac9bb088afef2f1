#include "batching/common/tuning/forecast.h"

#include <gtest/gtest.h>

namespace gpussl {
namespace {

constexpr ServerCosts kServer = {.cores = 4, .signature = 1.6e-3, .rest = 0.4e-3};
constexpr GpuCosts kGpu = {.latency = 0.5e-3, .hand_over = 0.1e-3, .peak_rate = 1e5};

TEST(ForecastTest, WithoutAGpuACoreDoesItAll) { EXPECT_DOUBLE_EQ(RateOnCpu(kServer), 2000); }

TEST(ForecastTest, OneWorkerToACoreWaitsOutTheLatency) {
  EXPECT_DOUBLE_EQ(RateWithGpu(kServer, kGpu, 4), 4000);
}

TEST(ForecastTest, MoreWorkersHideItUntilTheCoresAreFull) {
  EXPECT_DOUBLE_EQ(RateWithGpu(kServer, kGpu, 6), 6000);
  EXPECT_DOUBLE_EQ(RateWithGpu(kServer, kGpu, 32), 8000);
}

TEST(ForecastTest, ColdCachesCostOnlyWorkersThatShareACore) {
  ServerCosts server = kServer;
  server.crowded_rest = 0.7e-3;
  EXPECT_DOUBLE_EQ(RateWithGpu(server, kGpu, 4), 4000);
  EXPECT_DOUBLE_EQ(RateWithGpu(server, kGpu, 32), 5000);
}

TEST(ForecastTest, LaunchesCostEachCallSomethingButOneCoreAtMost) {
  GpuCosts gpu = kGpu;
  gpu.launch = 0.125e-3;
  EXPECT_DOUBLE_EQ(RateWithGpu(kServer, gpu, 32), 6400);
  EXPECT_DOUBLE_EQ(RateWithGpu({.cores = 21, .signature = 1.6e-3, .rest = 0.4e-3}, gpu, 168),
                   40000);
}

TEST(ForecastTest, ARoundTripCostsWorkersAndMayLoseToTheCpu) {
  constexpr RelayCosts kRelay = {.round_trip = 2.9e-3, .latency = 0.1e-3};
  EXPECT_DOUBLE_EQ(RateBehindRelay(kServer, kGpu, kRelay, 4), 1000);
  EXPECT_DOUBLE_EQ(RateBehindRelay(kServer, kGpu, kRelay, 64), 8000);
  EXPECT_DOUBLE_EQ(RateBehindRelay(kServer, kGpu, {.message = 0.125e-3}, 64), 6400);
}

TEST(ForecastTest, TheGpusPeakIsALimit) {
  EXPECT_DOUBLE_EQ(RateWithGpu({.cores = 128, .signature = 1.6e-3, .rest = 0.4e-3}, kGpu, 256),
                   1e5);
}

TEST(ForecastTest, ASlowGpuCostsNothing) {
  EXPECT_DOUBLE_EQ(RateWithGpu(kServer, {.latency = 5e-3, .peak_rate = 1e5}, 4), 2000);
}

TEST(ForecastTest, TunedWorkersStayWithinNginxsLimitButLeaveNoCoreIdle) {
  EXPECT_EQ(TunedWorkers(4), 32);
  EXPECT_EQ(TunedWorkers(64), 256);
  EXPECT_EQ(TunedWorkers(384), 384);
}

}  // namespace
}  // namespace gpussl
