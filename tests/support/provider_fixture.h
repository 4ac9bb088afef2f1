// A suite that compares gpussl, forced onto a device, with the default provider alone.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <thread>
#include <utility>

#include "tests/support/each_device.h"
#include "tests/support/evp.h"

namespace gpussl::test {

class ProviderFixture : public EachDevice {
 protected:
  // The deadline is long because other tests share the machine.
  static SettingMap Forced(SettingMap settings = {}) {
    settings.insert({{"offload", "always"}, {"device", GetParam()}, {"deadline_ms", "60000"}});
    return settings;
  }

  // ExpectCounts checks where the operations since the last call ran. Without it, a broken device
  // would pass by falling back to the CPU.
  void ExpectCounts(Split expected) {
    const Split now = ours_.counts();
    EXPECT_EQ(now - std::exchange(seen_, now), expected) << ours_.Text("stats");
  }

  const Context stock_ = Context::Stock();
  const Context ours_ = Context::With(Forced());

 private:
  Split seen_ = ours_.counts();
};

// Eventually polls `condition` for up to a minute.
inline bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

inline ptrdiff_t CountEntries(const std::filesystem::path& directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace gpussl::test
