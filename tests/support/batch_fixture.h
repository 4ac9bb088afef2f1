// A suite that runs on the batch API's three back ends: the emulator, the GPU and the CPU.
#pragma once

#include "tests/support/batch.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {

class BatchFixture : public EachDevice {
 protected:
  void SetUp() override {
    if (!on_cpu()) EachDevice::SetUp();
    if (!IsSkipped() && !HasFatalFailure()) Open();
  }

  // There is no GPU 99, so this is a machine without one.
  static bool on_cpu() { return GetParam() == "99"; }
  static bool on_gpu() { return GetParam() == "auto"; }

  void Open(SettingMap settings = {}) {
    settings.insert({{"offload", "always"},
                     {"device", GetParam()},
                     {"deadline_ms", "60000"},
                     {"pool_mib", "128"}});
    engine_ = OpenEngine(settings);
    seen_ = {};
  }

  [[nodiscard]] gpussl_engine* engine() const { return engine_.get(); }
  [[nodiscard]] uint64_t Stat(const std::string& name) const {
    return NumberIn(StatsOf(engine()), name);
  }

  // ExpectServed checks that the back end under test did the messages since the last call.
  void ExpectServed(uint64_t messages, uint64_t on_the_cpu = 0) {
    const Split now = SplitOf(StatsOf(engine()));
    const Split expected =
        on_cpu() ? Split{.cpu = messages + on_the_cpu} : Split{messages, on_the_cpu};
    EXPECT_EQ(now - std::exchange(seen_, now), expected) << StatsOf(engine());
  }

  std::vector<Outcome> Run(const std::vector<Item>& items, Layout layout = {}) {
    std::vector<Outcome> outcomes = Payload(engine(), items, layout).Run();
    ExpectServed(items.size());
    return outcomes;
  }

  void ExpectAsDefault(const std::vector<Item>& items, Layout layout = {}) {
    const std::vector<Outcome> outcomes = Run(items, layout);
    for (size_t i = 0; i < items.size(); ++i) {
      ASSERT_EQ(outcomes[i], Expected(stock_, items[i]))
          << "message " << i << ", operation " << +items[i].message.operation << ", "
          << items[i].input.size() << " bytes";
    }
  }

  std::vector<Item> RandomItems(size_t count, size_t longest) {
    std::vector<Item> items(count);
    std::ranges::generate(items, [&] { return RandomItem(stock_, random_, longest); });
    return items;
  }

  const Context stock_ = Context::Stock();
  std::mt19937 random_{20};  // NOLINT(cert-msc51-cpp): the same cases each time.

 private:
  EnginePtr engine_;
  Split seen_;
};

}  // namespace gpussl::test

#define GPUSSL_ON_EACH_BACK_END(Suite)                        \
  GPUSSL_ON_EACH_DEVICE(Suite);                               \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::Values("99"), \
                           [](const auto&) { return "WithNoGpu"; })
