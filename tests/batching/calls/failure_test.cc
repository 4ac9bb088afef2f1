// A device that gives wrong results, fails or hangs costs no call.
//
// The provider is linked into this program, so that a faulty device can stand in for the real one.
#include <sys/syscall.h>

#include "batching/calls/client/process.h"
#include "tests/support/callers.h"
#include "tests/support/faulty_device.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/streams.h"

namespace gpussl::test {
namespace {

Misbehaviour misbehaviour;

// WithLatency makes a device seem to have been held up while it measured itself.
Device WithLatency(Device device, Duration latency) {
  for (auto& by_plan : const_cast<DeviceInfo&>(device.rsa->info()).latency) {
    std::ranges::replace_if(by_plan, [](Duration each) { return each != 0ns; }, latency);
  }
  return device;
}

class FailureTest : public EachDevice {
 protected:
  void SetUp() override {
    EachDevice::SetUp();
    // The wait for a hung device follows its largest size, which an emulator takes seconds over.
    // These tests use only the smallest.
    Process::SetDeviceOpener([](int number) {
      Device device = OpenFaultyDevice(number, misbehaviour);
      const Duration smallest = std::ranges::max(device.rsa->info().latency[0]);
      return WithLatency(std::move(device), smallest);
    });
    misbehaviour.Reset();
  }
  void TearDown() override { misbehaviour.holds_launches = misbehaviour.blocks = false; }

  // Each new deadline makes a new scheduler, with a new device.
  void Open(int deadline_ms = 30'000) {
    static int opened = 0;
    context_.emplace(Configuration({{"module", ""},
                                    {"offload", "always"},
                                    {"device", GetParam()},
                                    {"deadline_ms", std::to_string(deadline_ms + ++opened)}}),
                     OSSL_provider_init);
    party_.emplace(*context_, raw_);
  }

  [[nodiscard]] uint64_t Count(const std::string& name) const {
    return name == "device" ? context_->counts().device : context_->CpuBecause(name);
  }

  // ExpectSigns checks that a call succeeds, and is counted under `name`.
  void ExpectSigns(const std::string& name, bool in_job = false) {
    const uint64_t before = Count(name);
    Job job([this] { EXPECT_TRUE(SignsCorrectly(*party_, raw_)); });
    if (!in_job) {
      EXPECT_TRUE(SignsCorrectly(*party_, raw_));
    } else if (!job.Step()) {
      job.Finish();
    }
    EXPECT_EQ(Count(name), before + 1) << name << " in " << context_->Text("stats");
  }

  void ExpectRecovers() {
    const uint64_t before = Count("device");
    EXPECT_TRUE(
        Eventually([&] { return SignsCorrectly(*party_, raw_) && Count("device") > before; }));
  }

  const RawKey& raw_ = RawKey::OfSize(512);
  std::optional<Context> context_;
  std::optional<Party> party_;
};

TEST_P(FailureTest, FaultAtEachStageIsRedoneOnTheCpu) {
  using enum rsa::Fault;
  Open();
  for (const rsa::Fault fault :
       {kInput, kReduction, kBlinding, kPower, kRecombination, kFinalReduction, kOutput}) {
    misbehaviour.fault = fault;
    ExpectSigns("failed_check");
    ExpectSigns("failed_check", /*in_job=*/true);
    misbehaviour.fault = kNone;
    ExpectSigns("device");
  }
}

TEST_P(FailureTest, KeyThatFailedOnAFaultyDeviceGetsAnotherTry) {
  Open();
  misbehaviour.fault = rsa::Fault::kPower;
  for (int i = 0; i < 3; ++i) ExpectSigns("failed_check");
  misbehaviour.fault = rsa::Fault::kNone;
  const uint64_t before = Count("device");
  for (int i = 0; i < 1024; ++i) ASSERT_TRUE(SignsCorrectly(*party_, raw_));
  EXPECT_EQ(Count("device"), before + 1);
  ExpectSigns("device");
}

TEST_P(FailureTest, DeviceThatDoesNotOpen) {
  misbehaviour.refuses_to_open = true;
  Open();
  ExpectSigns("no_device");
  EXPECT_EQ(context_->Text("devices"), "unavailable, embedded: out of memory, says the test\n");
  misbehaviour.refuses_to_open = false;
  ExpectRecovers();
}

TEST_P(FailureTest, ErrorInALaunchOrACopy) {
  for (std::atomic<bool>* refuses : {&misbehaviour.refuses_launches, &misbehaviour.refuses_keys}) {
    *refuses = true;
    party_.reset();
    Open();
    ExpectSigns("device_error", /*in_job=*/true);
    *refuses = false;
    ExpectSigns("device_error");
    EXPECT_TRUE(context_->Text("devices").starts_with("failed"));
    ExpectRecovers();
  }
}

// The error ruins a real GPU's context, so this has a process to itself.
TEST_P(FailureTest, KernelErrorWithManyCallsInFlight) {
  const auto scenario = [this] {
    Open();
    ExpectSigns("device");
    misbehaviour.fault = rsa::Fault::kTrap;
    std::atomic<int> right = 0;
    const auto once = [&](int /*caller*/) {
      right += SignsCorrectly(*party_, raw_) ? 1 : 0;
      return false;
    };
    RunCallers({8}, once, [&] { RunCallers({1, 8}, once); });
    std::exit(right == 16 && Count("device_error") == 16 && !HasFailure() ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), "in a kernel.*the CPU takes over");
}

TEST_P(FailureTest, HangCostsOneDeadlineAndOffloadResumes) {
  Open(/*deadline_ms=*/200);
  ExpectRecovers();
  for (std::atomic<bool>* hangs : {&misbehaviour.holds_launches, &misbehaviour.blocks}) {
    const bool in_job = hangs == &misbehaviour.blocks;
    *hangs = true;
    ExpectSigns("deadline", in_job);
    ExpectSigns("stalled");
    *hangs = false;
    ExpectRecovers();
  }
}

TEST_P(FailureTest, StreamsGoOnWithTheCpuWhereTheDeviceStopped) {
  const Context stock = Context::Stock();
  const Bytes key = RandomBytes(16);
  const Bytes data = RandomBytes(100'000);
  const auto expect_right = [&](const std::string& reason) {
    const uint64_t before = context_->Stat(reason, "aes");
    EXPECT_EQ(CbcOf(*context_, key, data), CbcOf(stock, key, data));
    EXPECT_EQ(context_->Stat(reason, "aes"), before + 1) << context_->Text("stats");
    EXPECT_EQ(HmacOf(*context_, key, data), HmacOf(stock, key, data));
  };
  Open();
  misbehaviour.bulk.launches_until_error = 2;
  const uint64_t before = context_->counts("aes").device;
  expect_right("device_error");
  EXPECT_EQ(context_->counts("aes").device, before + 2);

  party_.reset();
  Open(/*deadline_ms=*/100);
  misbehaviour.bulk.hangs = true;
  expect_right("deadline");
  misbehaviour.bulk.hangs = false;
}

TEST_P(FailureTest, ExitDoesNotWaitForAHungDevice) {
  const auto scenario = [this] {
    Open(/*deadline_ms=*/100);
    misbehaviour.blocks = true;
    ExpectSigns("deadline");
    std::exit(HasFailure() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), "");
}

TEST_P(FailureTest, OverflowTakesTheCpu) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP()
      << "TSan takes the frames of 4,096 paused jobs for one stack, and runs out of memory";
#endif
  constexpr int kExtra = 5;
  const DescriptorLimit room(kChannelSlots + 1000);
  // No call may reach its deadline, however slow the machine.
  Process::SetDeviceOpener(
      [](int number) { return WithLatency(OpenFaultyDevice(number, misbehaviour), 1h); });
  Open();
  ExpectSigns("device");
  const uint64_t before = Count("overflow");
  misbehaviour.holds_launches = true;
  std::atomic<size_t> right = 0;
  std::jthread loop([&] {
    RunCallers({1, kChannelSlots + kExtra}, [&](int /*caller*/) {
      right += SignsCorrectly(*party_, raw_) ? 1 : 0;
      return false;
    });
  });
  while (right < kExtra) std::this_thread::sleep_for(10ms);
  EXPECT_EQ(Count("overflow"), before + kExtra);
  // The emulator would take minutes over the rest.
  misbehaviour.refuses_launches = on_emulator();
  misbehaviour.holds_launches = false;
  loop.join();
  EXPECT_EQ(right, kChannelSlots + kExtra);
}

// A server frees the wait context of a client that has gone, and never resumes the job.
TEST_P(FailureTest, AbandonedJobsGiveBackTheirDescriptors) {
  const auto scenario = [this] {
    Open();
    ExpectSigns("device");
    const ptrdiff_t descriptors = CountEntries("/proc/self/fd");
    misbehaviour.holds_launches = true;
    for (int i = 0; i < 10; ++i) {
      Job job([this] { SignsCorrectly(*party_, raw_); });
      EXPECT_FALSE(job.Step());
      job.Abandon();
    }
    EXPECT_EQ(CountEntries("/proc/self/fd"), descriptors);
    misbehaviour.holds_launches = false;
    ExpectSigns("device", /*in_job=*/true);
    _exit(HasFailure() ? 1 : 0);  // OpenSSL leaks such jobs.
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), "");
}

TEST_P(FailureTest, WaitForTheStartIsNoPartOfADeadline) {
  Process::SetDeviceOpener([](int number) {
    Device device = WithLatency(OpenDevice(number), 1ms);
    std::this_thread::sleep_for(2500ms);
    return device;
  });
  Open(/*deadline_ms=*/2000);
  ExpectSigns("device");
}

// CUDA adds exit handlers as it starts, which crash if they run before it has finished.
TEST_P(FailureTest, ExitWaitsForAStartBeforeItRunsTheDriversHandlers) {
  enum Stage : int { kBefore, kStarting, kStarted };
  static std::atomic<Stage> stage = kBefore;
  const auto scenario = [this](bool from_main_thread) {
    Process::SetDeviceOpener([](int /*number*/) -> Device {
      // TSan's _exit would report the scheduler's thread, which only a later handler joins.
      std::atexit([] { syscall(SYS_exit_group, stage == kStarted ? 0 : 1); });
      std::this_thread::sleep_for(300ms);
      stage = kStarting;
      std::this_thread::sleep_for(300ms);
      stage = kStarted;
      throw DeviceError("no device, says the test");
    });
    Open();
    std::thread([this] { std::ignore = SignsCorrectly(*party_, raw_); }).detach();
    const auto leave = [] {
      Eventually([] { return stage != kBefore; });
      std::exit(2);
    };
    from_main_thread ? leave() : std::thread(leave).join();
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(true), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(scenario(false), testing::ExitedWithCode(0), "");
}

// A scheduler that slept until a launch was due would not answer within this test's time limit.
TEST_P(FailureTest, LatencyThatWasMeasuredAtABadMomentFollowsRealLaunches) {
  // A launch may also be over before the scheduler looks, as it is after a preemption.
  for (const bool returns_late : {false, true}) {
    misbehaviour.returns_late = returns_late;
    const CallerCount callers = 1;
    const auto open = [](int number) {
      return WithLatency(OpenFaultyDevice(number, misbehaviour), 1h);
    };
    Scheduler scheduler(open, {device_number()}, &callers);
    const auto session = std::make_shared<Session>();
    ASSERT_EQ(AwaitStart(scheduler.board(), Time::max(), Sharing::kThisProcess),
              DeviceState::kReady);
    scheduler.Attach(session);
    Channel& channel = *session->channel();
    const auto link = Link::Make({scheduler.board(), channel, ReportIn(channel)}, {.deadline = 1s});
    const Key key(KindOf(raw_.numbers()));
    const DeviceKey source = {sizeof(rsa::PrivateKey),
                              [this](std::span<uint8_t> to) { CopyKey(raw_.numbers(), to); }};
    Bytes block = raw_.RandomInput();
    auto ticket =
        std::get<Link::Ticket>(link->Submit(key, source, {.input = block}, nullptr, Clock::now()));
    link->SleepUntilOver(ticket, Clock::now());
    EXPECT_EQ(link->Collect(ticket, block).failure, std::nullopt);
    const auto latency = [&] {
      return Duration(scheduler.board().latency_ns[key.scheme().index()]);
    };
    EXPECT_TRUE(Eventually([&] { return latency() < 30min; }));
    EXPECT_GT(latency(), 0ns);
  }
}

// Each arrival comes as the daemon's scheduler, having served the last, is about to sleep for good.
TEST_P(FailureTest, SchedulerSleepsThroughNoArrival) {
  Scheduler scheduler(OpenDevice, {device_number()}, nullptr);
  for (int i = 0; i < 200; ++i) {
    const auto session = std::make_shared<Session>();
    Channel& channel = *session->channel();
    channel.slots[0].state = kAbandoned;
    channel.ring[0] = RingEntry(Command::kLoadKey, 0);
    scheduler.Attach(session);
    for (const Time give_up = Clock::now() + 1min; channel.slots[0].state != kReturned;) {
      ASSERT_LT(Clock::now(), give_up) << "arrival " << i;
    }
    for (const Time until = Clock::now() + i % 50 * 100ns; Clock::now() < until;) {
    }
  }
}

TEST_P(FailureTest, FreedKeyIsWipedFromTheDevice) {
  Open();
  ExpectSigns("device");
  const int with_key = misbehaviour.keys;
  party_.reset();
  EXPECT_TRUE(Eventually([&] { return misbehaviour.keys < with_key; }));
}

TEST_P(FailureTest, FreedKeysMakeRoomForOthers) {
  Open();
  static std::atomic<uint32_t> highest_place;
  highest_place = 0;
  misbehaviour.watch = [](const rsa::Launch& /*launch*/, std::span<const rsa::Task> tasks) {
    highest_place = std::max(highest_place.load(), tasks[0].key);
  };
  ExpectSigns("device");
  const uint64_t before = Count("device");
  for (const RawKey& key : RawKey::Many(512, 6)) EXPECT_TRUE(SignsCorrectly({*context_, key}, key));
  EXPECT_EQ(Count("device"), before + 6);
  EXPECT_EQ(highest_place, 1U) << "the first key keeps place 0, and the others share the next";
  misbehaviour.watch = nullptr;
}

TEST_P(FailureTest, JobResumedTooSoonPausesAgain) {
  Open();
  ExpectSigns("device");
  const uint64_t before = Count("device");
  misbehaviour.holds_launches = true;
  Job job([this] { EXPECT_TRUE(SignsCorrectly(*party_, raw_)); });
  for (int i = 0; i < 3; ++i) ASSERT_FALSE(job.Step());
  misbehaviour.holds_launches = false;
  job.Finish();
  EXPECT_EQ(Count("device"), before + 1);
}

GPUSSL_ON_EACH_DEVICE(FailureTest);

}  // namespace
}  // namespace gpussl::test
