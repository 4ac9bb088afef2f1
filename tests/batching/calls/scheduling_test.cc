// Many callers, threads and ASYNC jobs, sharing an embedded scheduler.
#include <poll.h>

#include <deque>
#include <set>

#include "tests/support/callers.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

bool IsReadable(int fd) {
  pollfd entry = {.fd = fd, .events = POLLIN};
  return poll(&entry, 1, 0) == 1;
}

class SchedulingTest : public ProviderFixture {
 protected:
  // SigningJob asserts on its result.
  Job SigningJob() {
    return Job([this] { EXPECT_TRUE(SignsCorrectly(party_, raw_)); });
  }

  const RawKey& raw_ = RawKey::OfSize(512);
  const Party party_{ours_, raw_};
};

// A million on the GPU, unless GPUSSL_TEST_SIGNATURES says otherwise.
TEST_P(SchedulingTest, MixedThreadsJobsKeysAndSizesAllVerify) {
  const char* const wanted = std::getenv("GPUSSL_TEST_SIGNATURES");
  const int64_t total = on_emulator() ? 120 : wanted != nullptr ? std::stoll(wanted) : 1'000'000;
  std::vector<RawKey> keys;
  for (const int bits :
       on_emulator() ? std::vector{512, 640, 1100} : std::vector{512, 1024, 2048, 3072, 4096}) {
    std::ranges::move(RawKey::Many(bits, 6), std::back_inserter(keys));
  }
  std::deque<Party> parties;
  for (const RawKey& key : keys) parties.emplace_back(ours_, key);

  const DescriptorLimit room(4096);
  const uint64_t failed_before = ours_.Stat("failed_checks");
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> right = 0;
  const auto call = [&](int /*caller*/) {
    const int64_t turn = next++;
    if (turn >= total) return false;
    right += SignsCorrectly(parties[turn % parties.size()], keys[turn % keys.size()]) ? 1 : 0;
    return true;
  };
  const int scale = on_emulator() ? 1 : 4;
  RunCallers({8 * scale}, call, [&] { RunCallers({2 * scale, 8 * scale * scale}, call); });

  EXPECT_EQ(right, total);
  ExpectCounts({.device = static_cast<uint64_t>(total)});
  EXPECT_EQ(ours_.Stat("failed_checks"), failed_before);
}

TEST_P(SchedulingTest, OneThreadHoldsManyJobsAndTheyShareLaunches) {
  const int count = on_emulator() ? 24 : 500;
  std::deque<Job> jobs;
  for (int i = 0; i < count; ++i) jobs.push_back(SigningJob());
  std::set<int> descriptors;
  std::vector<Job*> paused;
  for (Job& job : jobs) {
    if (!job.Step()) paused.push_back(&job);
    descriptors.insert(job.fd());
  }
  // Even a job whose answer comes at once must pause, to announce its descriptor.
  EXPECT_EQ(std::ssize(paused), count);
  EXPECT_EQ(std::ssize(descriptors), count);
  for (Job* job : paused) job->Finish();
  for (const Job& job : jobs) EXPECT_FALSE(IsReadable(job.fd()));
  ExpectCounts({.device = static_cast<uint64_t>(count)});
  if (on_emulator()) {
    EXPECT_GT(ours_.Stat("4"), 0U) << "no launch of three or four in " << ours_.Text("stats");
  }
}

TEST_P(SchedulingTest, FirstUseOfTheDeviceMayBeInAJob) {
  const Context fresh = Context::With(Forced({{"deadline_ms", "59001"}}));
  Job job([&] { EXPECT_TRUE(SignsCorrectly({fresh, raw_}, raw_)); });
  if (!job.Step()) job.Finish();
  ExpectCounts({.device = 1});
}

TEST_P(SchedulingTest, JobWithoutAWaitContextBlocks) {
  const auto run = [](void* self) {
    const auto& test = **static_cast<std::pair<const Party*, const RawKey*>**>(self);
    return SignsCorrectly(*test.first, *test.second) ? 1 : 0;
  };
  std::pair test(&party_, &raw_);
  auto* argument = &test;
  ASYNC_JOB* job = nullptr;
  int right = 0;
  EXPECT_EQ(ASYNC_start_job(&job, nullptr, &right, run, &argument, sizeof(void*)), ASYNC_FINISH);
  EXPECT_EQ(right, 1);
  ExpectCounts({.device = 1});
}

TEST_P(SchedulingTest, OutOfDescriptorsMeansTheCpu) {
  EXPECT_TRUE(SignsCorrectly(party_, raw_));
  const uint64_t before = ours_.CpuBecause("no_descriptor");
  Job job = SigningJob();
  {
    const DescriptorLimit none(0);
    EXPECT_TRUE(job.Step());
  }
  EXPECT_EQ(ours_.CpuBecause("no_descriptor"), before + 1);
  ExpectCounts({.device = 1, .cpu = 1});
}

TEST_P(SchedulingTest, EachDeviceOfAListIsStarted) {
  const Context two =
      Context::With(Forced({{"device", on_emulator() ? "emulator,emulator" : "0,0"}}));
  const Party party(two, raw_);
  std::atomic<int> left = 24;
  RunCallers({6}, [&](int /*caller*/) {
    if (left-- <= 0) return false;
    EXPECT_TRUE(SignsCorrectly(party, raw_));
    return true;
  });
  ExpectCounts({.device = 24});
  const std::string devices = two.Text("devices");
  EXPECT_NE(devices.find("\nready, embedded"), std::string::npos) << devices;
}

TEST_P(SchedulingTest, AutoStartsNothingAtLowLoad) {
  const Context automatic = Context::With({{"device", GetParam()}, {"deadline_ms", "59002"}});
  const Party party(automatic, raw_);
  const uint64_t before = ours_.CpuBecause("low_load");
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(SignsCorrectly(party, raw_));
  EXPECT_EQ(ours_.CpuBecause("low_load"), before + 20);
  EXPECT_EQ(automatic.Text("devices"), "");
}

// The emulator is slower than the CPU, and a GPU is quicker for a crowd.
TEST_P(SchedulingTest, AutoStartsTheDeviceUnderLoadAndUsesItIfItWins) {
  const Context automatic = Context::With({{"device", GetParam()}, {"deadline_ms", "59003"}});
  const RawKey& raw = RawKey::OfSize(2048);
  const Party party(automatic, raw);
  const uint64_t starting = ours_.CpuBecause("starting");
  const uint64_t quicker = ours_.CpuBecause("cpu_quicker");
  const Split before = ours_.counts();
  std::atomic<bool> done = false;
  RunCallers(
      {on_emulator() ? 2 : 48},
      [&](int /*caller*/) {
        EXPECT_TRUE(SignsCorrectly(party, raw));
        return !done;
      },
      [&] {
        EXPECT_TRUE(Eventually([&] {
          return on_emulator() ? ours_.CpuBecause("cpu_quicker") > quicker + 100
                               : ours_.counts().device > before.device + 10'000;
        }));
        done = true;
      });
  EXPECT_GT(ours_.CpuBecause("starting"), starting);
  EXPECT_EQ(ours_.counts().device == before.device, on_emulator());
}

GPUSSL_ON_EACH_DEVICE(SchedulingTest);

}  // namespace
}  // namespace gpussl::test
