// The tuning file, and the thresholds that go into it.
#include <gtest/gtest.h>

#include "batching/calls/routing/router.h"
#include "batching/common/devices/backoff.h"
#include "batching/common/devices/nearest.h"
#include "batching/common/system/cores.h"
#include "batching/common/tuning/curve.h"
#include "batching/common/tuning/tuning_file.h"
#include "tests/support/context.h"

namespace gpussl::test {
namespace {

// Every later release must read this text, unchanged.
std::string Version1() {
  std::string text = "version = 1\ncpu = \"A CPU\"\ngpu = \"A GPU\"\n";
  int value = 0;
  for (const char* size : {"rsa1024.", "rsa2048.", "rsa3072.", "rsa4096."}) {
    for (const char* name : {"cpu_ns", "device_ns", "device_per_s", "lowest_batch",
                             "saturating_batch", "throughput_from", "wide_from"}) {
      text.append(size).append(name).append(" = " + std::to_string(++value) + "\n");
    }
  }
  for (const char* algorithm : {"aes.", "hmac."}) {
    for (const char* name :
         {"cpu_mb_per_s", "device_mb_per_s", "lowest_batch", "saturating_batch"}) {
      text.append(algorithm).append(name).append(" = " + std::to_string(++value) + "\n");
    }
  }
  return text + "end\n";
}

TEST(TuningFileTest, Version1OpensWhole) {
  const TuningFile file = ParseTuning(Version1());
  const Tuning expected = {{{1, 2, 3, 4, 5, 6, 7},
                            {8, 9, 10, 11, 12, 13, 14},
                            {15, 16, 17, 18, 19, 20, 21},
                            {22, 23, 24, 25, 26, 27, 28}},
                           {29, 30, 31, 32},
                           {33, 34, 35, 36}};
  EXPECT_EQ(file, (TuningFile{"A CPU", "A GPU", expected}));
  EXPECT_EQ(ParseTuning(FormatTuning(file)), file);
}

TEST(TuningFileTest, SurvivesAnEditor) {
  std::string text = "\xef\xbb\xbf";
  for (const char c : Version1()) {
    text += c == '\n' ? " \r\n\r\n\t" : std::string(1, static_cast<char>(std::toupper(c)));
  }
  EXPECT_EQ(ParseTuning(text), ParseTuning(Version1()));
}

TEST(TuningFileTest, WhatIsLeftOutTakesItsDefault) {
  const TemporaryDirectory directory;
  const std::string path =
      directory.Write("short", "version = 1\nrsa2048.wide_from = 16896\nend\n");
  Tuning expected = {};
  expected.rsa[1].wide_from = 16896;
  const TuningInUse in_use = LoadTuning(path, "A GPU");
  EXPECT_EQ(in_use.tuning, expected);
  EXPECT_EQ(in_use.source, path);
  EXPECT_THROW(ParseTuning("rsa2048.wide_from = 16896\nend\n"), std::invalid_argument);
}

TEST(TuningFileTest, EveryTruncationIsRefused) {
  const std::string text = Version1();
  for (size_t size = 0; size + 1 < text.size(); ++size) {
    EXPECT_THROW(ParseTuning(text.substr(0, size)), std::invalid_argument) << size;
  }
}

TEST(TuningFileTest, AnythingWrongMeansTheDefaultsAndSaysWhy) {
  const TemporaryDirectory directory;
  TuningFile file = ParseTuning(Version1());
  file.cpu = ProcessorName();
  const std::string good = FormatTuning(file);
  EXPECT_EQ(LoadTuning(directory.Write("good", good), "A GPU").tuning, file.tuning);

  const auto with = [&](const std::string& from, const std::string& to) {
    return directory.Write("bad", std::string(good).replace(good.find(from), from.size(), to));
  };
  const auto expect_defaults = [](const std::string& path, const std::string& why) {
    const TuningInUse in_use = LoadTuning(path, "A GPU");
    EXPECT_EQ(in_use.tuning, Tuning());
    EXPECT_NE(in_use.source.find(why), std::string::npos) << in_use.source;
  };
  expect_defaults(directory / "missing", "No such file");
  expect_defaults(directory / "", "Is a directory");
  expect_defaults("/dev/zero", "too large");
  expect_defaults("", "set to none");
  expect_defaults(with("A GPU", "B GPU"), "another GPU");
  expect_defaults(with(file.cpu, "B CPU"), "another processor");
  expect_defaults(with("version = 1", "version = 2"), "it has version 2");
  expect_defaults(with("= 36", "= -36"), "line 40 does not give hmac.saturating_batch");
  expect_defaults(with("\nend", "\nend\nend"), "line 42 repeats");
  expect_defaults(with("\nend", "\nend\nmore = 1"), "line 42 is unknown");
}

TEST(CurveTest, Thresholds) {
  const Curve latency = {{1, 1.0}, {2, 1.0}, {4, 2.0}, {8, 4.0}};
  const Curve throughput = {{1, 1.5}, {2, 1.5}, {4, 1.5}, {8, 2.1}, {16, 4.0}};
  EXPECT_EQ(PeakRate(throughput), 4.0);
  EXPECT_EQ(SaturatingBatch(throughput), 8U);
  EXPECT_EQ(WinsFrom(throughput, latency), 3U);
  EXPECT_EQ(WinsFrom(latency, throughput), kNeverWorthwhile);
  EXPECT_EQ(LowestBatch(throughput, 2.0), 1U);
  EXPECT_EQ(LowestBatch(throughput, 0.4), 3U);
  EXPECT_EQ(LowestBatch(throughput, 0.2), kNeverWorthwhile);
}

TEST(TunedRouterTest, FewerCallersThanTheLowestBatchTakeTheCpu) {
  Router router(1);
  const CallFacts call = {.scheme = 1, .crowd = {3, 1}};
  for (int i = 0; i < 3; ++i) router.RecordCpu(call, 1ms, 1ms);
  EXPECT_EQ(router.WhyCpu(call, 100us, 132, Time(), /*lowest_batch=*/4), CpuReason::kCpuQuicker);
  EXPECT_EQ(router.WhyCpu(call, 100us, 132, Time(), /*lowest_batch=*/3), std::nullopt);
}

TEST(NearestTest, NearWithRoomThenLeastLoaded) {
  const auto choose = [](size_t near_load, size_t far_load) {
    Nearest nearest;
    nearest.Consider(0, /*near=*/false, far_load, 10);
    nearest.Consider(1, /*near=*/true, near_load, 10);
    return nearest.best();
  };
  EXPECT_EQ(choose(9, 0), 1U);
  EXPECT_EQ(choose(10, 0), 0U);
  EXPECT_EQ(choose(10, 11), 1U);
  EXPECT_EQ(Nearest().best(), std::nullopt);
}

TEST(BackoffTest, PausesDoubleAndAreForgotten) {
  Backoff backoff;
  Time now = Time(1000s);
  const auto next_pause = [&] {
    const Time start = now;
    while (!backoff.IsDue(now)) now += 1s;
    return now - start;
  };
  for (const Duration pause : {2s, 4s, 8s, 16s, 32s, 64s, 64s}) EXPECT_EQ(next_pause(), pause);
  now += 1h;
  EXPECT_EQ(next_pause(), 2s);
}

}  // namespace
}  // namespace gpussl::test
