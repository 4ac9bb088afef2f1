// The batch API with a device that fails or hangs, short of memory, and when its engine or its
// process ends. The API is linked into this program, so that faulty devices can stand in.
#include <openssl/rand.h>
#include <poll.h>

#include <fstream>

#include "batching/common/devices/open.h"
#include "batching/payloads/engine.h"
#include "tests/support/batch.h"
#include "tests/support/faulty_device.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

// OpenSSL's allocations on the engine's threads fail once this has counted down to 0.
std::atomic<int> allocations_left = INT_MAX;
bool HasMemory() { return gettid() == getpid() || allocations_left-- > 0; }
const int kAllocatorIsOurs = CRYPTO_set_mem_functions(
    [](size_t size, const char*, int) { return HasMemory() ? malloc(size) : nullptr; },
    [](void* old, size_t size, const char*, int) {
      return HasMemory() ? realloc(old, size) : nullptr;
    },
    [](void* old, const char*, int) { free(old); });

int CountThreadsNamed(const std::string& prefix) {
  int count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    count += name.starts_with(prefix) ? 1 : 0;
  }
  return count;
}

class BatchFailureTest : public EachDevice {
 protected:
  void Open(Duration deadline = 60s, Offload offload = Offload::kAlways, int cpu_threads = 4) {
    engine_.reset();
    how_.Reset();
    engine_.reset(
        new gpussl_engine({offload, {{device_number()}}, deadline, cpu_threads, /*pool_mib=*/1},
                          {[this](int number, const bulk::Capacity& capacity) {
                             bulk_ = OpenBulkDevice(number, capacity);
                             return std::make_unique<FaultyBulkDevice>(bulk_, faults_);
                           },
                           {[this](int number, DeviceUse use) {
                             return std::make_unique<FaultyRsaDevice>(number, use, how_);
                           }}}));
    engine_->StartDevices();
  }

  [[nodiscard]] std::vector<Item> Signatures(size_t count) const {
    Item item = {{.operation = GPUSSL_RSA_SIGN}, block_};
    Check(gpussl_rsa_import(engine_.get(), key_.Import(stock_.get()).get(), &item.message.rsa_key));
    return {count, item};
  }
  [[nodiscard]] bool Signs(size_t count) const {
    return Payload(engine_.get(), Signatures(count)).Run() == std::vector(count, signature_);
  }

  [[nodiscard]] uint64_t Stat(const std::string& name, const char* algorithm = "aes") const {
    return NumberIn(CountersOf(StatsOf(engine_.get()), algorithm), name);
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
      {{.operation = GPUSSL_HMAC_SHA256}, RandomBytes(400'005), {}, RandomBytes(16)},
      {{.operation = GPUSSL_AES_CTR}, RandomBytes(200'003), RandomBytes(24)},
      {{.operation = GPUSSL_AES_CFB_DECRYPT}, RandomBytes(200'004), RandomBytes(32)}};
  const RawKey& key_ = RawKey::OfSize(512);
  const Bytes block_ = key_.RandomInput();
  const Outcome signature_ = {GPUSSL_OK, key_.RaiseToD(block_)};
  Misbehaviour how_;
  BulkFaults& faults_ = how_.bulk;
  std::shared_ptr<BulkDevice> bulk_;
  EnginePtr engine_;
};

TEST_P(BatchFailureTest, CpuFinishesWhateverIsStillWhole) {
  const Layout layouts[] = {{}, {.in_place = true}, {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED}};
  for (const Layout& layout : layouts) {
    for (const int launches : {0, 6}) {
      Open();
      faults_.launches_until_error = launches;
      ExpectRight(Payload(engine_.get(), items_, layout).Run());
      EXPECT_GE(Stat("device_error") + Stat("device_error", "hmac"), 1U);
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

// The device outlives the engine here, so it is the lanes that have wiped its host memory.
TEST_P(BatchFailureTest, LanesLeaveNoDataAndNoKeyInPinnedMemory) {
  Open();
  ExpectRight(Payload(engine_.get(), items_).Run());
  EXPECT_EQ(Stat("device"), 3U);
  engine_.reset();
  for (const bulk::StreamMemory& memory : bulk_->streams()) {
    for (const auto bytes : {std::as_bytes(memory.staging), std::as_bytes(memory.keys),
                             std::as_bytes(memory.tasks), std::as_bytes(memory.results)}) {
      EXPECT_EQ(std::ranges::count(bytes, std::byte{0}), std::ssize(bytes));
    }
  }
}

TEST_P(BatchFailureTest, NoDeviceStartsForKeysThatNoneCanUse) {
  int opened = 0;
  const auto open = [&](int number, const bulk::Capacity& capacity) {
    ++opened;
    return OpenBulkDevice(number, capacity);
  };
  engine_.reset(
      new gpussl_engine({Offload::kAlways, {{device_number()}}, 60s, 1, /*pool_mib=*/1}, {open}));
  Item item = {{.operation = GPUSSL_SIGN_MESSAGE}, RandomBytes(10)};
  const PkeyPtr key(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "ED25519"));
  Check(gpussl_key_import(engine_.get(), key.get(), &item.message.private_key));
  EXPECT_EQ(Payload(engine_.get(), {item}).Run()[0].output.size(), 64U);
  EXPECT_EQ(Stat("cpu", "eddsa"), 1U);
  EXPECT_EQ(opened, 0);

  ExpectRight(Payload(engine_.get(), items_).Run());
  EXPECT_EQ(Stat("device"), 3U);
  EXPECT_EQ(opened, 1);
}

TEST_P(BatchFailureTest, CloseGivesUpOnAHungDevice) {
  Open(/*deadline=*/50ms);
  faults_.hangs = how_.holds_launches = true;
  Payload payload(engine_.get(), {{{.operation = GPUSSL_AES_CTR}, Bytes(100), Bytes(16)}});
  Check(gpussl_alloc(engine_.get(), GPUSSL_MEMORY_PINNED, 100, &payload.payload.output));
  gpussl_job* const job = payload.Submit();
  EXPECT_TRUE(Signs(1));
  engine_.reset();
  EXPECT_EQ(gpussl_wait(job), GPUSSL_DEVICE_ERROR);
  EXPECT_TRUE(Eventually([] { return CountThreadsNamed("gpussl-cpu") == 0; }));
}

TEST_P(BatchFailureTest, CloseLeavesNoThreadAndNoDescriptor) {
  const auto use = [this](Duration deadline) {
    Open(deadline);
    EXPECT_TRUE(Signs(1));
    ExpectRight(Payload(engine_.get(), items_).Run());
    engine_.reset();
  };
  use(60s);  // CUDA keeps some of its own.
  const ptrdiff_t descriptors = CountEntries("/proc/self/fd");
  const int threads = CountThreadsNamed("gpussl-");
  use(59s);
  use(58s);
  EXPECT_EQ(CountEntries("/proc/self/fd"), descriptors);
  EXPECT_TRUE(Eventually([&] { return CountThreadsNamed("gpussl-") <= threads; }));
}

TEST_P(BatchFailureTest, SmallPayloadThatFallsBackTakesSeveralThreads) {
  for (const int threads : {4, 1000}) {
    Open(60s, Offload::kAlways, threads);
    how_.refuses_to_open = true;
    EXPECT_TRUE(Signs(16));
    EXPECT_EQ(Stat("device_error", "rsa"), 16U);
    EXPECT_TRUE(Eventually([] { return CountThreadsNamed("gpussl-cpu") >= 4; }));
  }
}

TEST_P(BatchFailureTest, ValidMessageIsNeverBlamedForWantOfMemory) {
  if (kSanitized) GTEST_SKIP() << "OpenSSL may leak where an allocation fails";
  ASSERT_EQ(kAllocatorIsOurs, 1);
  Open(60s, Offload::kNever, /*cpu_threads=*/1);
  ASSERT_TRUE(Signs(1));
  Outcome got = {GPUSSL_NO_RESOURCES};
  int allowed = 0;
  for (; got.status == GPUSSL_NO_RESOURCES && allowed < 10'000; ++allowed) {
    Payload payload(engine_.get(), Signatures(1));
    allocations_left = allowed;
    got = payload.Run()[0];
    allocations_left = INT_MAX;
  }
  EXPECT_GT(allowed, 3);
  EXPECT_EQ(got, signature_);
}

TEST_P(BatchFailureTest, PaddingsDoNotCallTheProgramsRandomGenerator) {
  Open();
  std::vector<Item> items = Signatures(2);
  items[0].input.resize(20);
  items[0].message.padding = GPUSSL_PADDING_PSS;
  items[0].message.digest = GPUSSL_DIGEST_SHA1;
  items[1].message.operation = GPUSSL_RSA_DECRYPT;
  items[1].message.padding = GPUSSL_PADDING_TLS_PREMASTER;
  items[1].message.tls_version = 0x0303;
  Payload payload(engine_.get(), items);
  const RAND_METHOD broken = {.bytes = [](unsigned char*, int) { return 0; }};
  RAND_set_rand_method(&broken);
  EXPECT_EQ(gpussl_wait(payload.Submit()), GPUSSL_OK);
  RAND_set_rand_method(RAND_OpenSSL());
  EXPECT_EQ(Stat("device", "rsa"), 2U);
}

// The handler stands for OpenSSL's: it is added first, so it runs after the engine's.
TEST_P(BatchFailureTest, ExitBringsThePayloadsInFlightToRestFirst) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  static std::function<bool()> check;
  const auto leave = [this](Offload offload) {
    std::atexit([] {
      if (!check()) _exit(1);
    });
    Open(60s, offload);
    std::vector<Item> items = Signatures(offload == Offload::kNever ? 20'000 : 20);
    items.push_back({{.operation = GPUSSL_AES_OFB}, Bytes(8 << 20), Bytes(16)});
    Payload payload(engine_.get(), items);
    gpussl_job* const job = payload.Submit();
    check = [&] {
      pollfd done = {.fd = gpussl_job_fd(job), .events = POLLIN};
      const bool at_rest = poll(&done, 1, 0) == 1;
      const gpussl_status status = gpussl_wait(job);
      return at_rest && (status == GPUSSL_OK || status == GPUSSL_NO_RESOURCES) && Signs(1);
    };
    std::exit(0);
  };
  EXPECT_EXIT(leave(Offload::kNever), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(leave(Offload::kAlways), testing::ExitedWithCode(0), "");
}

TEST_P(BatchFailureTest, EngineOfAForkedChildUsesItsDevice) {
  if (!on_emulator()) GTEST_SKIP() << "CUDA does not work in the child of a process that used it";
  if (kSanitized) GTEST_SKIP() << "a sanitizer lets no such child start threads";
  GTEST_FLAG_SET(death_test_style, "fast");
  Open();
  EXPECT_TRUE(Signs(1));
  const auto in_child = [this] {
    Open();
    std::exit(Signs(1) && Stat("device", "rsa") == 1 ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

GPUSSL_ON_EACH_DEVICE(BatchFailureTest);

}  // namespace
}  // namespace gpussl::test
