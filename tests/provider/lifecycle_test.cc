// Fork, exit and confinement, in processes of their own.
#include <fstream>
#include <regex>

#include "tests/support/daemon_process.h"
#include "tests/support/each_device.h"

namespace gpussl::test {
namespace {

using Counts = std::vector<Split>;

// RunScenario expects a silent, clean exit. It returns each process's counts in order of exit.
Counts RunScenario(std::vector<std::string> scenario, SettingMap settings,
                   std::vector<std::string> variables = {}) {
  const TemporaryDirectory directory;
  settings.insert(
      {{"offload", "always"}, {"deadline_ms", "60000"}, {"stats_file", directory / "stats"}});
  variables.push_back("OPENSSL_CONF=" + directory.Write("openssl.cnf", Configuration(settings)));
  // What is in flight at exit is still allocated, and a child has none of its parent's threads.
  variables.emplace_back("LSAN_OPTIONS=detect_leaks=0");
  variables.emplace_back("TSAN_OPTIONS=report_thread_leaks=0 die_after_fork=0 atexit_sleep_ms=0");
  scenario.insert(scenario.begin(), BuildDirectory() / "tests/lifecycle_scenarios");
  Subprocess application(scenario, variables);
  // ASan says this once of the stacks of OpenSSL's jobs.
  const std::regex notice("==[0-9]+==WARNING: ASan is ignoring requested .*\n.*\n.*\n");
  EXPECT_EQ(std::regex_replace(application.ReadAll(), notice, ""), "");
  EXPECT_EQ(application.Wait(), 0);

  Counts counts;
  std::ifstream stats(directory / "stats");
  for (std::string line; std::getline(stats, line);) {
    counts.push_back({NumberIn(line, "device"), NumberIn(line, "cpu")});
  }
  return counts;
}

class LifecycleTest : public EachDevice {
 protected:
  static Counts Run(std::vector<std::string> scenario, SettingMap settings = {}) {
    settings.emplace("device", GetParam());
    return RunScenario(std::move(scenario), std::move(settings));
  }
};

TEST_P(LifecycleTest, ChildAndGrandchildOfADeviceUserTakeTheCpu) {
  EXPECT_EQ(Run({"fork"}), (Counts{{.cpu = 1}, {.cpu = 1}, {.device = 2}}));
}

TEST_P(LifecycleTest, JobsPausedAtAForkFinishOnBothSides) {
  const Counts counts = Run({"fork-jobs"});
  ASSERT_EQ(counts.size(), 2U);
  EXPECT_EQ(counts[0], Split{.cpu = 4});
  EXPECT_GE(counts[1].device, 4U);
  EXPECT_EQ(counts[1].cpu, 0U);
}

TEST_P(LifecycleTest, SiblingsHoldOneDeviceAtATime) {
  EXPECT_EQ(Run({"siblings"}), (Counts{{.device = 32}, {.cpu = 1}, {.device = 1}, {}}));
}

TEST_P(LifecycleTest, WithTheDaemonEveryDescendantUsesTheDevice) {
  DaemonProcess daemon(GetParam());
  daemon.Start();
  EXPECT_EQ(Run({"fork"}, {{"socket", daemon.socket()}}),
            (Counts{{.device = 1}, {.device = 1}, {.device = 2}}));
  EXPECT_EQ(Run({"fork-jobs"}, {{"socket", daemon.socket()}}).at(0), Split{.cpu = 4});
}

TEST_P(LifecycleTest, ExitWithWorkInFlight) {
  EXPECT_EQ(Run({"exit-jobs"}).at(0).cpu, 0U);
  EXPECT_GE(Run({"exit-threads"}).at(0).device, 8U);
}

TEST_P(LifecycleTest, ExitWhileTheDeviceStarts) {
  for (const char* millis : {"0", "5", "40", "150", "300", "600"}) {
    EXPECT_GT(Run({"exit-starting", millis}, {{"offload", "auto"}}).at(0).cpu, 0U) << millis;
  }
}

TEST_P(LifecycleTest, ExitAfterOpenSslCleanup) {
  EXPECT_EQ(Run({"cleanup"}), Counts{{.device = 1}});
}

TEST_P(LifecycleTest, OrdinaryUserWhoMayLockLittleMemory) {
  EXPECT_EQ(Run({"unprivileged"}), Counts{{.device = 1}});
}

GPUSSL_ON_EACH_DEVICE(LifecycleTest);

TEST(CpuLifecycleTest, EachScenarioWithTheCpuForced) {
  for (const char* scenario : {"fork", "siblings", "exit-threads", "cleanup", "unprivileged"}) {
    const Counts counts = RunScenario({scenario}, {{"offload", "never"}});
    EXPECT_GT(counts.at(0).cpu, 0U) << scenario;
    for (const Split& each : counts) EXPECT_EQ(each.device, 0U) << scenario;
  }
}

// This is the case of no driver where there is none, and of no visible GPU elsewhere.
TEST(NoGpuTest, LoadsSilentlyAndTheCpuAnswers) {
  EXPECT_EQ(RunScenario({"sign"}, {}, {"CUDA_VISIBLE_DEVICES="}), Counts{{.cpu = 1}});
  EXPECT_EQ(RunScenario({"fork"}, {}, {"CUDA_VISIBLE_DEVICES="}),
            (Counts{{.cpu = 1}, {.cpu = 1}, {.cpu = 2}}));
}

}  // namespace
}  // namespace gpussl::test
