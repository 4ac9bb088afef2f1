// gpussl keeps to the arrangements of the program that has loaded it.
#include <openssl/pem.h>
#include <pwd.h>
#include <sys/stat.h>

#include "batching/common/system/unix_socket.h"
#include "tests/support/daemon_process.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

class GuestTest : public EachDevice {
 protected:
  // Run expects a clean exit, and returns what the program wrote, which ends with its counters.
  std::string Run(const std::string& scenario, const std::string& configuration,
                  std::vector<std::string> variables = {}) const {
    variables.push_back("OPENSSL_CONF=" + folder_.Write("openssl.cnf", configuration));
    Subprocess program({BuildDirectory() / "tests/host_program", scenario}, variables);
    std::string output = program.ReadAll();
    EXPECT_EQ(program.Wait(), 0) << scenario << ": " << output;
    return output;
  }

  static std::string Embedded(SettingMap settings = {}) {
    settings.insert({{"offload", "always"}, {"device", GetParam()}, {"deadline_ms", "60000"}});
    return Configuration(settings);
  }
  // There is no GPU 99, so nothing but the daemon can do a device operation.
  std::string WithDaemon(SettingMap settings = {}) {
    if (!std::exchange(started_, true)) daemon_.Start();
    settings.insert({{"socket", daemon_.socket()}, {"device", "99"}});
    return Embedded(settings);
  }
  // NVIDIA's driver has threads, descriptors and system calls of its own, so some promises hold for
  // a process that drives the GPU itself only on the emulator.
  std::vector<std::string> EachWayWithoutTheDriver() {
    if (!on_emulator()) return {WithDaemon()};
    return {WithDaemon(), Embedded()};
  }

  const TemporaryDirectory folder_;
  DaemonProcess daemon_{GetParam()};
  bool started_ = false;
};

TEST_P(GuestTest, QuietProcessMakesNoCallThatTheDefaultProviderWouldNot) {
  Run("quiet", StockConfiguration());
  EXPECT_EQ(NumberIn(Run("quiet", WithDaemon({{"offload", "auto"}})), "low_load"), 20U);
  EXPECT_EQ(NumberIn(Run("quiet", Embedded({{"offload", "auto"}})), "low_load"), 20U);
  EXPECT_EQ(NumberIn(Run("quiet", WithDaemon({{"offload", "never"}})), "never"), 20U);
}

TEST_P(GuestTest, NorDoesABusyOneWithLibseccompOrInSkipPrograms) {
  EXPECT_GE(NumberIn(Run("libseccomp", WithDaemon({{"offload", "auto"}})), "sandbox"), 1000U);
  EXPECT_GE(
      NumberIn(Run("skipped", WithDaemon({{"skip_programs", "default, Host_Program"}})), "skipped"),
      1000U);
}

TEST_P(GuestTest, UnderAFilterNothingIsTuned) {
  for (const std::string& way : EachWayWithoutTheDriver()) {
    EXPECT_EQ(NumberIn(Run("no-tuning", way), "device"), 1U);
  }
}

TEST_P(GuestTest, WorkersMayShareOpenSslsHeap) {
  const auto expected = [](const std::string& count) {
    return "worker 0: " + count + " on the device\nworker 1: " + count +
           " on the device\nworker 2: " + count + " on the device\n";
  };
  EXPECT_TRUE(Run("shared-heap", StockConfiguration()).starts_with(expected("0")));
  EXPECT_TRUE(Run("shared-heap", Embedded({{"offload", "auto"}})).starts_with(expected("0")));
  EXPECT_TRUE(Run("shared-heap", WithDaemon()).starts_with(expected("3")));
}

TEST_P(GuestTest, KeysOfASecureHeapStayOutOfTheOrdinaryOneAndTakeNoMoreOfIt) {
  const std::string key = folder_ / "key.pem";
  PEM_write_bio_PrivateKey(OsslPtr<BIO, BIO_free>(BIO_new_file(key.c_str(), "w")).get(),
                           RawKey::OfSize(1024).Import(nullptr).get(), nullptr, nullptr, 0, nullptr,
                           nullptr);
  Run("secure-heap", StockConfiguration(), {"KEY=" + key});
  EXPECT_EQ(NumberIn(Run("secure-heap", Embedded({{"offload", "auto"}}), {"KEY=" + key}), "cpu"),
            18U);
  EXPECT_EQ(NumberIn(Run("secure-heap", Embedded(), {"KEY=" + key}), "device"), 18U);
}

TEST_P(GuestTest, AnOperationTakesAtMostTwoKilobytesMoreStack) {
  const std::string stock = Run("stack", StockConfiguration(), {"REPEATS=2"});
  const std::pair<std::string, bool> ways[] = {{Embedded(), true},
                                               {WithDaemon(), true},
                                               {Embedded({{"offload", "auto"}}), false},
                                               {WithDaemon({{"offload", "auto"}}), false}};
  int most = 0;
  for (const auto& [way, forced] : ways) {
    const std::string ours = Run("stack", way, {forced ? "REPEATS=2" : "REPEATS=400"});
    for (const std::string name : {"sign", "pkcs1", "oaep", "cbc", "hmac"}) {
      const auto more =
          static_cast<int>(NumberIn(ours, name + "_stack") - NumberIn(stock, name + "_stack"));
      EXPECT_LE(more, 2000) << name << " with " << way;
      EXPECT_TRUE(!forced || NumberIn(ours, name + "_device") == 2) << ours;
      most = std::max(most, more);
    }
  }
  std::cout << "The most is " << most << " bytes more.\n";
}

TEST_P(GuestTest, ThreadsMayBeCancelled) {
  Run("cancel", StockConfiguration());
  for (const std::string& way : {Embedded(), WithDaemon()}) {
    EXPECT_EQ(NumberIn(Run("cancel", way), "device"), 2U);
  }
}

TEST_P(GuestTest, ProcessEndsAfterItsMainThread) {
  for (const std::string& way : EachWayWithoutTheDriver()) {
    EXPECT_EQ(NumberIn(Run("main-ends", way), "device"), 2U);
  }
}

TEST_P(GuestTest, ProgramsOwnFunctionsAreCalledOnItsOwnThreads) {
  EXPECT_EQ(NumberIn(Run("callbacks", Embedded()), "device"), 1U);
}

TEST_P(GuestTest, ProgramMayCloseEveryDescriptor) {
  for (const std::string& way : EachWayWithoutTheDriver()) {
    EXPECT_GE(NumberIn(Run("close-all", way), "device"), 6U);
  }
}

TEST_P(GuestTest, MomentWithoutDescriptorsPasses) {
  EXPECT_GE(NumberIn(Run("shortage", WithDaemon()), "no_descriptor"), 1U);
  EXPECT_GE(NumberIn(Run("shortage", Embedded()), "device"), 1U);
}

TEST_P(GuestTest, NeitherErrnoNorTheErrorQueueChanges) {
  Run("left-behind", StockConfiguration());
  for (const std::string& way : {Embedded({{"socket", "/no/such/socket"}}), WithDaemon()}) {
    const std::string stats = Run("left-behind", way);
    for (const char* algorithm : {"rsa", "aes", "hmac"}) {
      EXPECT_GE(NumberIn(CountersOf(stats, algorithm), "device"), 1U) << stats;
    }
  }
}

TEST_P(GuestTest, StatsFileThatFailsCostsOnlyItsLine) {
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  Run("broken-pipe", Embedded({{"stats_file", pipe}}), {"PIPE=" + pipe});
  Run("file-limit", Embedded({{"stats_file", folder_ / "stats"}}));
  const std::string output = Run("file-limit", Embedded({{"stats_file", "/no/such/folder/stats"}}));
  EXPECT_TRUE(
      output.starts_with("gpussl: stats_file = \"/no/such/folder/stats\" is wrong: cannot open it"))
      << output;
  EXPECT_EQ(NumberIn(output, "device"), 1U);
}

TEST_P(GuestTest, LegacyApiIsOffloadedOnlyOnRequest) {
  Run("legacy", StockConfiguration());
  EXPECT_EQ(NumberIn(Run("legacy", Embedded()), "device"), 0U);
  const std::string stats = Run("legacy", Embedded({{"legacy_api", "on"}}));
  EXPECT_EQ(NumberIn(stats, "device"), 7U) << stats;
  EXPECT_EQ(NumberIn(stats, "cpu"), 0U) << stats;
}

class JailTest : public GuestTest {
 protected:
  void SetUp() override {
    GuestTest::SetUp();
    if (geteuid() != 0) GTEST_SKIP() << "only root can enter a chroot";
  }
  std::string RunJailed(const std::string& configuration) {
    return Run("jail", configuration,
               {"JAIL=" + (folder_ / ""), "JAIL_USER=" + std::to_string(user_)});
  }

  const passwd nobody_ = *getpwnam("nobody");
  const uid_t user_ = nobody_.pw_uid;
};

TEST_P(JailTest, DaemonAdmitsWhomItsFileWouldByTheUserDatabase) {
  const std::string way = WithDaemon();
  const std::string socket = daemon_.socket();
  constexpr gid_t kOthers = 54321;
  ASSERT_EQ(chown(socket.c_str(), 0, kOthers), 0);
  EXPECT_EQ(NumberIn(RunJailed(way), "not_admitted"), 1U);
  const std::string status = Subprocess(daemon_.Command({"status"})).ReadAll();
  EXPECT_NE(status.find("User nobody is not admitted"), std::string::npos) << status;
  EXPECT_NE(status.find("usermod -aG 54321 nobody"), std::string::npos) << status;

  // The process has dropped this group, which the database gives its user.
  ASSERT_EQ(chown(socket.c_str(), 0, nobody_.pw_gid), 0);
  EXPECT_EQ(NumberIn(RunJailed(way), "device"), 1U);
  EXPECT_EQ(daemon_.Status().find("nobody"), std::string::npos);
  ASSERT_EQ(chmod(socket.c_str(), 0640), 0);
  EXPECT_EQ(NumberIn(RunJailed(way), "not_admitted"), 1U);
}

TEST_P(JailTest, AbstractNameTakenByTheClientsOwnUserGetsNothing) {
  ASSERT_EQ(seteuid(user_), 0);
  Descriptor squatter = ListenOn(AbstractNameOf(daemon_.socket()));
  ASSERT_EQ(seteuid(0), 0);
  const std::string way = WithDaemon();
  ASSERT_EQ(chown(daemon_.socket().c_str(), 0, nobody_.pw_gid), 0);
  const std::string output = RunJailed(way);
  EXPECT_NE(output.find("will not hand keys"), std::string::npos) << output;
  const Descriptor visitor(accept(squatter.get(), nullptr, nullptr), "accept");
  char byte = 0;
  EXPECT_EQ(recv(visitor.get(), &byte, 1, MSG_DONTWAIT), 0);

  squatter = {};
  EXPECT_TRUE(Eventually([&] { return NumberIn(RunJailed(way), "device") == 1; }));
}

GPUSSL_ON_EACH_DEVICE(GuestTest);
GPUSSL_ON_EACH_DEVICE(JailTest);

TEST(StaticProgramTest, RunsWithTheSameConfiguration) {
  const std::string program = BuildDirectory() / "tests/static_program";
  if (!std::filesystem::exists(program)) GTEST_SKIP() << "this build has no static libcrypto";
  const TemporaryDirectory folder;
  Subprocess run({program}, {"OPENSSL_CONF=" + folder.Write("openssl.cnf", Configuration({}))});
  EXPECT_EQ(run.ReadAll(), "e3b0\n");
  EXPECT_EQ(run.Wait(), 0);
}

}  // namespace
}  // namespace gpussl::test
