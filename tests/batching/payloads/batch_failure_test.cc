// A device that fails or hangs under the batch API. The API is linked into this program, so that a
// faulty device can stand in for the real one.
#include "batching/common/devices/open.h"
#include "batching/payloads/engine.h"
#include "tests/support/batch.h"
#include "tests/support/faulty_bulk_device.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

class BatchFailureTest : public EachDevice {
 protected:
  void Open(Duration deadline = 60s) {
    engine_.reset();
    faults_.Reset();
    const api::Options options = {.offload = Offload::kAlways,
                                  .hardware = {{device_number()}},
                                  .deadline = deadline,
                                  .pool_mib = 1};
    engine_.reset(new gpussl_engine(options, [this](int number, const bulk::Capacity& shape) {
      return std::make_unique<FaultyBulkDevice>(OpenBulkDevice(number, shape), faults_);
    }));
  }

  [[nodiscard]] uint64_t Stat(const std::string& name) const {
    return NumberIn(CountersOf(StatsOf(engine_.get()), "aes"), name);
  }

  void ExpectRight(const std::vector<Outcome>& outcomes) {
    for (size_t i = 0; i < items_.size(); ++i) {
      EXPECT_EQ(outcomes[i], Expected(stock_, items_[i])) << i;
    }
  }

  const Context stock_ = Context::Stock();
  // Each is several pieces, so the CPU takes over in the middle of them.
  const std::vector<Item> items_ = {
      {{.operation = GPUSSL_AES_CBC_ENCRYPT, .padding = 1}, RandomBytes(200'001), RandomBytes(16)},
      {{.operation = GPUSSL_HMAC_SHA1}, RandomBytes(200'002), {}, RandomBytes(16)},
      {{.operation = GPUSSL_AES_CTR}, RandomBytes(200'003), RandomBytes(24)},
      {{.operation = GPUSSL_AES_CFB_DECRYPT}, RandomBytes(200'004), RandomBytes(32)}};
  BulkFaults faults_;
  EnginePtr engine_;
};

TEST_P(BatchFailureTest, CpuFinishesWhateverIsStillWhole) {
  const Layout layouts[] = {{}, {.in_place = true}, {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED}};
  for (const Layout& layout : layouts) {
    for (const int launches : {0, 6}) {
      Open();
      faults_.launches_until_error = launches;
      ExpectRight(Payload(engine_.get(), items_, layout).Run());
      EXPECT_EQ(Stat("device_error"), 3U);
      EXPECT_NE(StatsOf(engine_.get()).find("says the test"), std::string::npos);
      ExpectRight(Payload(engine_.get(), items_, layout).Run());
    }
  }
}

TEST_P(BatchFailureTest, DataThatTheDeviceMayHaveSpoiltGetsAStatus) {
  const Layout layouts[] = {{GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED, /*in_place=*/true},
                            {GPUSSL_MEMORY_DEVICE, GPUSSL_MEMORY_DEVICE}};
  for (const Layout& layout : layouts) {
    Open();
    faults_.fails_in_flight = true;
    Payload payload(engine_.get(), {items_[0]}, layout);
    EXPECT_EQ(gpussl_wait(payload.Submit()), GPUSSL_DEVICE_ERROR);
    EXPECT_EQ(payload.results[0].length, 0U);
  }
}

TEST_P(BatchFailureTest, HangCostsOrdinaryMemoryOneDeadlineAndPinnedMemoryWaits) {
  Open(/*deadline=*/50ms);
  const Item small = {{.operation = GPUSSL_AES_CTR}, RandomBytes(100), RandomBytes(16)};
  faults_.hangs = true;
  Payload pinned(engine_.get(), {small}, {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED});
  Payload ordinary(engine_.get(), {small});
  gpussl_job* const job = pinned.Submit();
  EXPECT_EQ(ordinary.Run()[0], Expected(stock_, small));
  EXPECT_EQ(Stat("deadline") + Stat("stalled"), 1U);
  ExpectRight(Payload(engine_.get(), items_).Run());
  EXPECT_EQ(Stat("device"), 0U);

  faults_.hangs = false;
  EXPECT_EQ(gpussl_wait(job), GPUSSL_OK);
  EXPECT_EQ(pinned.Outcomes()[0], Expected(stock_, small));
  EXPECT_TRUE(
      Eventually([&] { return ordinary.Run()[0].status == GPUSSL_OK && Stat("device") > 1; }));
}

GPUSSL_ON_EACH_DEVICE(BatchFailureTest);

}  // namespace
}  // namespace gpussl::test
