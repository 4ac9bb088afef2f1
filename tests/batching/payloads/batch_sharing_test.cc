// Large payloads, which several devices and the CPU share. The API is linked into this program, so
// that faulty devices can stand in for the real ones.
#include <array>

#include "batching/common/devices/open.h"
#include "batching/payloads/engine.h"
#include "batching/schemes/rsa/payload_plan.h"
#include "cuda/device/plans.h"
#include "tests/support/batch.h"
#include "tests/support/faulty_device.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

class BatchSharingTest : public EachDevice {
 protected:
  // The tuning file gives RSA the wide plan from 16 messages on.
  void Open(int count, Offload offload = Offload::kAlways, Duration deadline = 60s) {
    engine_.reset();
    for (Misbehaviour& device : devices_) device.Reset();
    TuningFile file = {ProcessorName(),
                       OpenBulkDevice(device_number(), bulk::kSchedulerCapacity)->name()};
    for (RsaTuning& size : file.tuning.rsa) size.wide_from = 16;
    const payloads::Options options = {.offload = offload,
                                       .hardware = {std::vector(count, device_number()),
                                                    {},
                                                    directory_.Write("tuning", FormatTuning(file))},
                                       .deadline = deadline,
                                       .cpu_threads = 2,
                                       .pool_mib = 16};
    opened_ = opened_rsa_ = 0;
    engine_.reset(new gpussl_engine(options, {[this](int number, const bulk::Capacity& shape) {
                                                bulk_ = OpenBulkDevice(number, shape);
                                                return std::make_unique<FaultyBulkDevice>(
                                                    bulk_, devices_.at(opened_++).bulk);
                                              },
                                              {[this](int number, DeviceUse use) {
                                                return std::make_unique<FaultyRsaDevice>(
                                                    number, use, devices_.at(opened_rsa_++ % 2));
                                              }}}));
  }

  uint32_t Import(const RawKey& key) {
    uint32_t handle = 0;
    Check(gpussl_rsa_import(engine_.get(), key.Import(stock_.get()).get(), &handle));
    keys_[handle] = &key;
    return handle;
  }

  std::vector<Item> Signatures(size_t count, const std::vector<uint32_t>& handles) {
    std::vector<Item> items;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t handle = handles[i % handles.size()];
      items.push_back(
          {{.rsa_key = handle, .operation = GPUSSL_RSA_SIGN}, keys_[handle]->RandomInput()});
    }
    return items;
  }

  static std::vector<Item> Streams(size_t count, uint8_t operation = GPUSSL_AES_CTR) {
    return std::vector(count,
                       Item{{.operation = operation}, RandomBytes(64 << 10), RandomBytes(16)});
  }

  // Run works in place, so that a message that is done twice comes out wrong.
  void Run(const std::vector<Item>& items) {
    const std::vector<Outcome> got = Payload(engine_.get(), items, {.in_place = true}).Run();
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i].message.operation != GPUSSL_RSA_SIGN) {
        ASSERT_EQ(got[i], Expected(stock_, items[i])) << i;
      } else {
        ASSERT_EQ(got[i].status, GPUSSL_OK) << i;
        ASSERT_EQ(keys_[items[i].message.rsa_key]->RaiseToE(got[i].output), items[i].input) << i;
      }
    }
  }

  [[nodiscard]] uint64_t Stat(const std::string& algorithm, const std::string& name) const {
    return NumberIn(CountersOf(StatsOf(engine_.get()), algorithm), name);
  }
  [[nodiscard]] uint64_t LaunchesOf(int device) const {
    const std::string stats = StatsOf(engine_.get());
    return NumberIn(stats.substr(device == 0 ? stats.find("\"devices\"") : stats.rfind('{')),
                    "launches");
  }

  const size_t many_ = on_emulator() ? 40 : 20'000;
  const RawKey& small_ = RawKey::OfSize(512);
  const Context stock_ = Context::Stock();
  const TemporaryDirectory directory_;
  std::array<Misbehaviour, 2> devices_;
  std::atomic<int> opened_, opened_rsa_;
  std::map<uint32_t, const RawKey*> keys_;
  std::shared_ptr<BulkDevice> bulk_;  // The last to be opened.
  EnginePtr engine_;
};

// In the order given, no launch would have enough of one key.
TEST_P(BatchSharingTest, KeysThatTakeTurnsStillFillWideBlocks) {
  Open(1);
  constexpr size_t kOfEachKey = 64;
  const std::vector<RawKey> keys = RawKey::Many(512, on_emulator() ? 4 : 300);
  std::vector<uint32_t> handles;
  handles.reserve(keys.size());
  for (const RawKey& key : keys) handles.push_back(Import(key));
  std::atomic<size_t> in_wide_blocks = 0;
  devices_[0].watch = [&](const rsa::Launch& launch, std::span<const rsa::Task> tasks) {
    if (launch.plan == rsa::Plan::kWide) in_wide_blocks += tasks.size();
  };
  Run(Signatures(kOfEachKey * keys.size(), handles));
  EXPECT_EQ(Stat("rsa", "device"), kOfEachKey * keys.size());
  EXPECT_GE(in_wide_blocks, kOfEachKey * keys.size() * 3 / 4);
}

TEST_P(BatchSharingTest, PayloadsLastLaunchStartsLast) {
  Open(1);
  const std::vector<Item> items = Signatures(on_emulator() ? 67 : 13'000, {Import(small_)});
  const Bytes& last = items.back().input;
  std::atomic<bool> had_the_last = false;
  std::atomic<int> launches = 0;
  devices_[0].watch = [&](const rsa::Launch& launch, std::span<const rsa::Task> tasks) {
    const auto* const input = reinterpret_cast<const uint8_t*>(tasks.back().input);
    had_the_last = std::ranges::equal(
        std::span(input, rsa::ModulusBytes(launch.size)).last(last.size()), last);
    ++launches;
  };
  for (int round = 0; round < 3; ++round) {
    Run(items);
    EXPECT_TRUE(had_the_last);
  }
  EXPECT_EQ(Stat("rsa", "device"), 3 * items.size());
  EXPECT_GT(launches, 3);
}

TEST_P(BatchSharingTest, OnlyAesAndHmacTakeThePools) {
  Open(1);
  devices_[0].bulk.refuses_pools = true;
  Run(Signatures(2, {Import(small_)}));
  EXPECT_EQ(Stat("rsa", "device"), 2U);
  EXPECT_EQ(bulk_->streams()[0].input.size() + bulk_->streams()[0].staging.size(), 0U);

  Run(Streams(1));
  EXPECT_EQ(Stat("aes", "device_error"), 1U);
  devices_[0].bulk.refuses_pools = false;
  EXPECT_TRUE(Eventually([&] {
    Run(Streams(1));
    return Stat("aes", "device") != 0;
  }));
  EXPECT_EQ(bulk_->streams()[0].input.size(), 1U << 20);
  EXPECT_EQ(bulk_->streams().back().input.size(), 0U);
}

TEST_P(BatchSharingTest, WidePlanTakesAnyMixAndLeavesOddKeysToTheCpu) {
  Open(1);
  const RawKey other = RawKey::Generate(513, 200, 3);
  const RawKey huge_exponent = RawKey::Generate(256, 256, (uint64_t{1} << 32) + 15);
  const std::vector handles = {Import(small_), Import(other), Import(small_),
                               Import(huge_exponent)};
  std::vector<Item> items = Signatures(many_, handles);
  items.insert(items.begin() + 5, Streams(1)[0]);
  std::atomic<int> wide_launches = 0;
  devices_[0].watch = [&](const rsa::Launch& launch, std::span<const rsa::Task> tasks) {
    wide_launches += launch.plan == rsa::Plan::kWide ? 1 : 0;
    EXPECT_TRUE(std::ranges::is_sorted(tasks, {}, &rsa::Task::key));
  };
  Run(items);
  EXPECT_EQ(devices_[0].tasks, many_ * 3 / 4);
  EXPECT_EQ(Stat("rsa", "device"), many_ * 3 / 4);
  EXPECT_EQ(Stat("rsa", "key_exponent"), many_ / 4);

  items = Signatures(64, {handles[0]});
  std::ranges::fill(items[7].input, 0xff);
  const std::vector<Outcome> got = Payload(engine_.get(), items).Run();
  EXPECT_EQ(got[7], Outcome{GPUSSL_BAD_INPUT});
  EXPECT_EQ(small_.RaiseToE(got[8].output), items[8].input);
  EXPECT_GT(wide_launches, 0);

  EXPECT_EQ(devices_[0].keys, 2);
  for (const uint32_t handle : handles) Check(gpussl_rsa_forget(engine_.get(), handle));
  EXPECT_TRUE(Eventually([&] { return devices_[0].keys == 0; }));
}

TEST_P(BatchSharingTest, RsaCostsNoMessageWhenTheDeviceFailsAndSaysWhy) {
  for (const auto flag : {&Misbehaviour::refuses_to_open, &Misbehaviour::refuses_keys,
                          &Misbehaviour::refuses_launches}) {
    Open(1);
    devices_[0].*flag = devices_[1].*flag = true;
    const std::vector<Item> items = Signatures(8, {Import(small_)});
    Run(items);
    EXPECT_EQ(Stat("rsa", "device_error"), 8U);
    EXPECT_NE(StatsOf(engine_.get()).find("says the test"), std::string::npos);
    if (flag == &Misbehaviour::refuses_keys) continue;
    devices_[0].*flag = devices_[1].*flag = false;
    EXPECT_TRUE(Eventually([&] {
      Run(items);
      return Stat("rsa", "device") != 0;
    }));
    EXPECT_EQ(StatsOf(engine_.get()).find("says the test"), std::string::npos);
  }
}

TEST_P(BatchSharingTest, SmallRsaPayloadTakesTheLatencyPlan) {
  Open(1);
  devices_[0].watch = [](const rsa::Launch& launch, std::span<const rsa::Task> /*tasks*/) {
    EXPECT_EQ(launch.plan, rsa::Plan::kLatency);
  };
  Run(Signatures(1, {Import(small_)}));
  EXPECT_EQ(devices_[0].tasks, 1);
}

TEST_P(BatchSharingTest, FaultyResultIsRedoneOnTheCpu) {
  Open(1);
  devices_[0].fault = rsa::Fault::kPower;
  Run(Signatures(16, {Import(small_)}));
  // The fault hits one task of each block, and a block has one task or two, by its plan.
  EXPECT_GE(Stat("rsa", "failed_check"), 8U);
  EXPECT_EQ(Stat("rsa", "failed_check") + Stat("rsa", "device"), 16U);
}

TEST_P(BatchSharingTest, HungLaunchIsRedoneElsewhere) {
  if (on_emulator() && kSanitized) GTEST_SKIP() << "the deadline would be minutes";
  Open(1, Offload::kAlways, /*deadline=*/100ms);
  devices_[0].holds_launches = true;
  Run(Signatures(16, {Import(small_)}));
  EXPECT_NE(Stat("rsa", "deadline"), 0U);
  EXPECT_EQ(Stat("rsa", "cpu"), 16U);
  devices_[0].holds_launches = false;
}

TEST_P(BatchSharingTest, TwoDevicesShare) {
  Open(2);
  const std::vector<Item> items = Signatures(on_emulator() ? 160 : 100'000, {Import(small_)});
  EXPECT_TRUE(Eventually([&] {
    Run(items);
    return devices_[0].tasks != 0 && devices_[1].tasks != 0;
  }));
  Run(Streams(400));
  EXPECT_GT(LaunchesOf(0), 0U);
  EXPECT_GT(LaunchesOf(1), 0U);
  EXPECT_EQ(SplitOf(StatsOf(engine_.get())).cpu, 0U);
}

TEST_P(BatchSharingTest, FailedDeviceLeavesItsShareToTheOtherAndComesBack) {
  Open(2);
  devices_[0].bulk.fails_in_flight = true;
  Run(Streams(400));
  EXPECT_GT(Stat("aes", "device_error"), 0U);
  EXPECT_GT(Stat("aes", "device"), 0U);
  const uint64_t failed = LaunchesOf(0);
  devices_[0].bulk.fails_in_flight = false;
  const uint64_t on_cpu = Stat("aes", "cpu");
  EXPECT_TRUE(Eventually([&] {
    Run(Streams(400));
    return LaunchesOf(0) > failed + 2 &&  // Two are probes.
           StatsOf(engine_.get()).find(R"("problem": "")") != std::string::npos;
  }));
  EXPECT_EQ(Stat("aes", "cpu"), on_cpu);
}

TEST_P(BatchSharingTest, CpuTakesAShareUnderAuto) {
  // On a slow machine the emulator would rightly get nothing.
  if (on_emulator()) devices_[0].bulk.claimed_kib_latency = 10us;
  Open(1, Offload::kAuto);
  const std::vector<Item> signatures = Signatures(on_emulator() ? 400 : 20'000, {Import(small_)});
  for (const auto& [name, items] :
       {std::pair("aes", Streams(on_emulator() ? 400 : 4000, GPUSSL_AES_OFB)),
        std::pair("rsa", signatures)}) {
    EXPECT_TRUE(Eventually([&, &name = name, &items = items] {
      Run(items);
      return Stat(name, "device") != 0 && Stat(name, "shared") != 0;
    })) << StatsOf(engine_.get());
  }
}

GPUSSL_ON_EACH_DEVICE(BatchSharingTest);

// A gigabyte in messages of 16 KiB, on a GPU like an H100.
payloads::Division DivisionOf(uint8_t operation, bool staged, size_t cores) {
  const payloads::Speeds speeds = {.thread_ns = 180, .width = 16896};
  const gpussl_message message = {.input_length = 16384, .operation = operation};
  payloads::Cost cost;
  const payloads::Operation& row = payloads::OperationOf(message);
  for (int i = 0; i < 65536; ++i) row.add_cost(message, nullptr, speeds, cost);
  return payloads::Divide(cost, staged, speeds, {cores, cores, 1, 0});
}

TEST(BatchDivisionTest, CpuKeepsWhatCostsMoreToCopyThanToCompute) {
  EXPECT_FALSE(DivisionOf(GPUSSL_AES_CTR, /*staged=*/true, 16).devices);
  EXPECT_TRUE(DivisionOf(GPUSSL_AES_CTR, /*staged=*/false, 16).devices);
  EXPECT_TRUE(DivisionOf(GPUSSL_AES_CBC_ENCRYPT, /*staged=*/true, 16).devices);
}

TEST(BatchDivisionTest, CpuHasAShareWithAnyNumberOfCores) {
  for (size_t cores = 1; cores <= 4096; cores *= 4) {
    const size_t threads = DivisionOf(GPUSSL_AES_CBC_ENCRYPT, /*staged=*/false, cores).cpu_threads;
    EXPECT_GE(threads, 1U) << cores;
    EXPECT_LE(threads, cores);
  }
}

// Times in the proportions that an H100 has, for RSA-2048 and RSA-4096.
DeviceInfo LikeAnH100() {
  DeviceInfo info = {.streams = 16, .max_batch = 4096, .width = 132};
  const auto throughput = static_cast<int>(rsa::Plan::kThroughput);
  info.latency[1][throughput] = 420us;
  info.throughput_share[1] = 826ns;
  std::ranges::copy(std::array{1400us, 2300us, 3200us}, info.wide_block[1]);
  info.latency[3][throughput] = 1350us;
  info.throughput_share[3] = 5130ns;
  std::ranges::copy(std::array{13600us, 13600us}, info.wide_block[3]);
  return info;
}

TEST(RsaPlanTest, NoPayloadTakesLongerThanALargerOne) {
  const DeviceInfo info = LikeAnH100();
  for (const int size : {1, 3}) {
    Duration before = {};
    for (size_t operations = 1; operations < 60'000; operations += 7) {
      const Duration time = DividePayload(info, {}, size, operations).time;
      ASSERT_GE(time, before) << operations;
      before = time;
    }
  }
}

TEST(RsaPlanTest, RestOfAWaveTakesWhatEndsSoonest) {
  const auto division = [](int size, size_t operations, const RsaTuning& tuned = {}) {
    const RsaDivision got = DividePayload(LikeAnH100(), tuned, size, operations);
    return std::tuple(got.in_whole_waves, got.in_last_wave, got.last_rows);
  };
  EXPECT_EQ(division(3, 2000), std::tuple(0, 0, 0));
  EXPECT_EQ(division(3, 8000), std::tuple(0, 8000, 128));
  EXPECT_EQ(division(3, 9000), std::tuple(8448, 0, 0));
  EXPECT_EQ(division(1, 8000), std::tuple(0, 8000, 128));
  EXPECT_EQ(division(1, 4300), std::tuple(0, 4224, 64));
  EXPECT_EQ(division(1, 12672 + 3000), std::tuple(12672, 3000, 64));
  EXPECT_EQ(division(3, 8000, {.wide_from = 8580}), std::tuple(0, 8000, 128));
  EXPECT_EQ(division(1, 8000, {.wide_from = kNeverWorthwhile}), std::tuple(0, 0, 0));
  EXPECT_EQ(division(1, 16, {.wide_from = 16}), std::tuple(0, 16, 64));
}

// One block too many would begin a wave of its own.
TEST(RsaPlanTest, LaunchesMakeNoMoreBlocksThanTheirWavesHold) {
  const DeviceInfo info = LikeAnH100();
  for (size_t operations = 1; operations < 200'000; operations += 997) {
    const RsaDivision division = DividePayload(info, {}, 1, operations);
    size_t segments = 0;
    for (size_t done = 0; done < operations;) {
      const auto [most, rows] = PortionAfter(info, {}, 1, operations, done);
      ASSERT_TRUE(most > 0 && most <= 4096) << operations;
      const size_t tasks = std::min(most, operations - done);
      if (rows != 0) segments += (tasks + rows - 1) / rows;
      done += tasks;
    }
    const size_t in_last_wave = segments - division.in_whole_waves / rsa::WideTasksPerBlock(1);
    EXPECT_LE(in_last_wave, division.last_rows != 0 ? 66U : 0U) << operations;
  }
}

TEST(RsaPlanTest, WhatFollowsTheWavesIsOneLaunch) {
  const auto [tasks, rows] = PortionAfter(LikeAnH100(), {}, 3, 9000, 8448);
  EXPECT_EQ(rows, 0);
  EXPECT_GE(tasks, 9000U - 8448);
}

TEST(RsaPlanTest, WidePlanIsForLaunchesWhoseNeighboursShareKeys) {
  std::vector<rsa::Task> tasks(1200);
  for (const uint32_t run : {1200, 100, 30, 20, 1}) {
    for (uint32_t i = 0; i < tasks.size(); ++i) tasks[i].key = i / run;
    EXPECT_EQ(WideIsQuicker(LikeAnH100(), 1, 192, tasks), run >= 30) << run;
    EXPECT_EQ(WideIsQuicker(LikeAnH100(), 3, 128, tasks), run >= 100) << run;
  }
}

}  // namespace
}  // namespace gpussl::test
