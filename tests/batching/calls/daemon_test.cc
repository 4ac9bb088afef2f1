// Providers carry on whatever the daemon does.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <deque>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/unix_socket.h"
#include "tests/support/callers.h"
#include "tests/support/daemon_process.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

class DaemonTest : public EachDevice {
 protected:
  void Connect(const std::string& deadline_ms = "60000") {
    // There is no GPU 99, so nothing but the daemon can do a device operation.
    context_.emplace(Configuration({{"socket", daemon_.socket()},
                                    {"offload", "always"},
                                    {"device", "99"},
                                    {"deadline_ms", deadline_ms}}));
    party_.emplace(*context_, raw_);
  }

  // Sign checks a signature, and returns whether the device made it.
  bool Sign() {
    const uint64_t before = context_->counts().device;
    EXPECT_TRUE(SignsCorrectly(*party_, raw_));
    return context_->counts().device > before;
  }

  const RawKey& raw_ = RawKey::OfSize(512);
  DaemonProcess daemon_{GetParam()};
  std::optional<Context> context_;
  std::optional<Party> party_;
};

TEST_P(DaemonTest, ServesThreadsAndJobs) {
  daemon_.Start();
  Connect();
  const Split before = context_->counts();
  const auto once = [&](int /*caller*/) {
    EXPECT_TRUE(SignsCorrectly(*party_, raw_));
    return false;
  };
  RunCallers({8}, once, [&] { RunCallers({2, 8}, once); });
  EXPECT_EQ(context_->counts() - before, Split{.device = 24});
  const std::string status = daemon_.Status();
  EXPECT_EQ(NumberIn(status.substr(status.find("\"devices\"")), "device"), 24U) << status;
}

TEST_P(DaemonTest, MayStartLateAndBeKilledAndComeBack) {
  Connect("200");
  EXPECT_FALSE(Sign());
  for (int life = 0; life < 2; ++life) {
    daemon_.Start();  // The second time, over a stale socket.
    EXPECT_TRUE(Eventually([&] { return Sign(); }));
    daemon_.Signal(SIGKILL);
    daemon_.process().Wait();
    EXPECT_FALSE(Sign());
    const uint64_t before = context_->CpuBecause("no_daemon");
    EXPECT_TRUE(Eventually([&] { return !Sign() && context_->CpuBecause("no_daemon") > before; }));
  }
}

// A descriptor that the stopped daemon holds open must not fire once its owner has closed it.
TEST_P(DaemonTest, StoppedDaemonCostsOneDeadlineAndLeavesNoDescriptorFiring) {
  daemon_.Start();
  Connect("200");
  EXPECT_TRUE(Eventually([&] { return Sign(); }));
  daemon_.Pause();

  const Descriptor poller(epoll_create1(0), "epoll_create1");
  epoll_event event = {.events = EPOLLIN};
  const uint64_t late = context_->CpuBecause("deadline");
  {
    Job job([&] { EXPECT_TRUE(SignsCorrectly(*party_, raw_)); });
    ASSERT_FALSE(job.Step());
    epoll_ctl(poller.get(), EPOLL_CTL_ADD, job.fd(), &event);
    job.Finish();
  }
  EXPECT_FALSE(Sign());
  EXPECT_EQ(context_->CpuBecause("deadline"), late + 1);
  EXPECT_EQ(epoll_wait(poller.get(), &event, 1, 50), 0);
  daemon_.Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return Sign(); }));
  EXPECT_EQ(epoll_wait(poller.get(), &event, 1, 50), 0);
}

// Had they waited for the deadline, they would be counted under that.
TEST_P(DaemonTest, CallsInFlightNoticeThatItWasKilled) {
  for (const bool in_job : {false, true}) {
    daemon_.Start();
    if (!context_) Connect();
    EXPECT_TRUE(Eventually([&] { return Sign(); }));
    daemon_.Pause();
    const uint64_t before = context_->CpuBecause("no_daemon");
    const uint64_t late = context_->CpuBecause("deadline");
    const auto sign = [&] { EXPECT_TRUE(SignsCorrectly(*party_, raw_)); };
    Job job(sign);
    std::jthread thread;
    if (in_job) {
      ASSERT_FALSE(job.Step());
    } else {
      thread = std::jthread(sign);
      std::this_thread::sleep_for(200ms);
    }
    daemon_.Signal(SIGKILL);
    in_job ? job.Finish() : thread.join();
    daemon_.process().Wait();
    EXPECT_EQ(context_->CpuBecause("no_daemon"), before + 1);
    EXPECT_EQ(context_->CpuBecause("deadline"), late);
  }
}

TEST_P(DaemonTest, OfSeveralThatFindAStaleSocketOneServes) {
  ListenOn(daemon_.socket());
  std::deque<Subprocess> rivals;
  {
    // Each is held at the point where it would look at the socket.
    const std::string folder = std::filesystem::path(daemon_.socket()).parent_path();
    const Descriptor lock(open(folder.c_str(), O_RDONLY | O_CLOEXEC), "open");
    ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
    while (rivals.size() < 4)
      rivals.emplace_back(daemon_.Command({"serve", "--device", GetParam()}));
    std::this_thread::sleep_for(100ms);
  }
  const auto is_refused = [](Subprocess& rival) {
    return rival.ReadLine().value().find("another daemon") != std::string::npos;
  };
  EXPECT_EQ(std::ranges::count_if(rivals, is_refused), 3);
}

TEST_P(DaemonTest, LimitOnFileSizesIsRaisedOrNamed) {
  const auto under = [&](const std::string& limit) {
    std::vector<std::string> command = daemon_.Command({"serve", "--device", GetParam()});
    command.insert(command.begin(), {"sh", "-c", "ulimit " + limit + " 8 && exec \"$@\"", "sh"});
    return command;
  };
  Subprocess hard(under("-f"));
  hard.ReadUntil("raise ulimit -f");
  EXPECT_EQ(hard.Wait(), 1);
  Subprocess soft(under("-S -f"));
  soft.ReadUntil("serving");
  Connect();
  EXPECT_TRUE(Sign());
}

TEST_P(DaemonTest, SigtermFinishesWhatIsInFlight) {
  daemon_.Start();
  Connect();
  EXPECT_TRUE(Sign());
  const Split before = context_->counts();
  daemon_.Pause();
  std::deque<Job> jobs;
  for (int i = 0; i < 12; ++i) {
    ASSERT_FALSE(jobs.emplace_back([&] { EXPECT_TRUE(SignsCorrectly(*party_, raw_)); }).Step());
  }
  daemon_.Signal(SIGTERM);
  daemon_.Signal(SIGCONT);
  for (Job& job : jobs) job.Finish();
  EXPECT_EQ(context_->counts() - before, Split{.device = 12});
  EXPECT_EQ(daemon_.process().ReadAll(), "");
  EXPECT_EQ(daemon_.process().Wait(), 0);
  EXPECT_FALSE(std::filesystem::exists(daemon_.socket()));
  EXPECT_FALSE(Sign());
}

TEST_P(DaemonTest, SecondDaemonIsRefusedAndOnlyTheGroupMayConnect) {
  daemon_.Start();
  Subprocess second(daemon_.Command({"serve", "--device", "emulator"}));
  second.ReadUntil("another daemon (pid " + std::to_string(daemon_.process().pid()) + ")");
  EXPECT_EQ(second.Wait(), 1);
  struct stat status = {};
  ASSERT_EQ(stat(daemon_.socket().c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0660U);
  Connect();
  EXPECT_TRUE(Sign());
}

TEST_P(DaemonTest, OtherVersionMeansTheCpuAndOneMessage) {
  const Descriptor listener = ListenOn(daemon_.socket());
  const std::jthread future_daemon([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!AwaitReadable(listener.get(), 10ms)) continue;
      const Descriptor client(accept(listener.get(), nullptr, nullptr));
      Hello hello;
      AwaitReadable(client.get(), 10s);
      ReceiveMessage(client.get(), hello);
      SendMessage(client.get(), Welcome{.version = 77, .answer = Welcome::Answer::kOtherVersion});
    }
  });
  testing::internal::CaptureStderr();
  Connect();
  const uint64_t before = context_->CpuBecause("daemon_version");
  for (int i = 0; i < 3; ++i, std::this_thread::sleep_for(150ms)) EXPECT_FALSE(Sign());
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("speaks channel version 77"), std::string::npos) << said;
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  EXPECT_EQ(context_->CpuBecause("daemon_version"), before + 3);
}

GPUSSL_ON_EACH_DEVICE(DaemonTest);

TEST(ServeTest, DeviceComesFromTheEnvironmentUnlessItIsGiven) {
  const DaemonProcess daemon("");
  Subprocess(daemon.Command({"serve"}), {"GPUSSL_DEVICE=Emulator"}).ReadUntil("using emulator");
  Subprocess(daemon.Command({"serve", "--device", "emulator"}), {"GPUSSL_DEVICE=x"})
      .ReadUntil("using emulator");
  Subprocess wrong(daemon.Command({"serve"}), {"GPUSSL_DEVICE=x"});
  wrong.ReadUntil("device = \"x\" in the environment is wrong");
  EXPECT_EQ(wrong.Wait(), 1);
}

}  // namespace
}  // namespace gpussl::test
