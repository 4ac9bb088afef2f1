// A suite that compares gpussl, forced onto a device, with the default provider alone.
#pragma once

#include <utility>

#include "tests/support/each_device.h"
#include "tests/support/evp.h"
#include "tests/support/waiting.h"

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

}  // namespace gpussl::test
