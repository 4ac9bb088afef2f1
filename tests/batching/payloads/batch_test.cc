// The batch API's payloads: memory, order, streaming, combining, waiting and refusals.
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>

#include <deque>

#include "tests/support/batch_fixture.h"
#include "tests/support/callers.h"

namespace gpussl::test {
namespace {

constexpr gpussl_memory kMemories[] = {kOrdinaryMemory, GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_DEVICE};

class BatchTest : public BatchFixture {};

TEST_P(BatchTest, RandomPayloadsInEveryKindOfMemory) {
  for (const gpussl_memory input : kMemories) {
    for (const bool scattered : {false, true}) {
      SCOPED_TRACE(testing::Message() << "input " << input << ", scattered " << scattered);
      const size_t count = on_gpu() ? 500 : 60;
      ExpectAsDefault(RandomItems(count, 5000), {input, input, /*in_place=*/true, scattered});
      for (const gpussl_memory output : kMemories) {
        ExpectAsDefault(RandomItems(count, 5000), {input, output, /*in_place=*/false, scattered});
      }
    }
  }
}

TEST_P(BatchTest, PayloadsAndMessagesLargerThanThePoolsStreamThrough) {
  Open({{"pool_mib", "1"}});
  for (const gpussl_memory memory : kMemories) {
    for (const bool in_place : {false, true}) {
      ExpectAsDefault(RandomItems(kSanitized ? 12 : 50, 300'000),
                      {memory, memory, in_place, /*scattered=*/in_place});
    }
  }
  if (!on_cpu()) {
    EXPECT_GT(Stat("launches"), 16U);
  }
}

// More than one launch holds, and more than the sort's first algorithm takes.
TEST_P(BatchTest, ManySmallMessages) {
  Open({{"pool_mib", "256"}});
  ExpectAsDefault(RandomItems(kSanitized ? 1000 : 20'000, 100),
                  {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED});
}

TEST_P(BatchTest, EmptyPayloadAndEmptyMessages) {
  EXPECT_TRUE(Run({}).empty());
  ExpectAsDefault({{{.operation = GPUSSL_AES_CTR}, {}, RandomBytes(16)}});
  ExpectAsDefault({{{.operation = GPUSSL_HMAC_SHA1}}});
}

TEST_P(BatchTest, FieldsThatCannotChangeAResultAreIgnored) {
  const Bytes data = RandomBytes(40);
  const Bytes key = RandomBytes(16);
  ExpectAsDefault(
      {{{.operation = GPUSSL_HMAC_SHA1, .digest = GPUSSL_DIGEST_SHA1}, data, key, key},
       {{.rsa_key = 9, .operation = GPUSSL_AES_CTR, .digest = 77}, data, key},
       {{.tls_version = 0x0303, .operation = GPUSSL_SEAL_ENCRYPT_THEN_MAC}, data, key}});
}

// Several threads copy each launch's ordinary memory, in parts that begin inside messages.
TEST_P(BatchTest, LongLaunchesOfOrdinaryMemory) {
  std::vector<Item> items = RandomItems(30, 3000);
  for (const int i : {0, 11, 12, 29}) {
    items[i] = {{.operation = GPUSSL_AES_CTR}, RandomBytes(300'001 + i), RandomBytes(16)};
  }
  ExpectAsDefault(items, {.scattered = true});
  ExpectAsDefault(items, {.in_place = true});
}

TEST_P(BatchTest, AKeyIsExpandedOnceForAllWhoNameIt) {
  std::vector<Item> items;
  items.reserve(300);
  const Bytes keys[] = {RandomBytes(16), RandomBytes(24), RandomBytes(32)};
  for (int i = 0; i < 300; ++i) {
    items.push_back({{.operation = static_cast<uint8_t>(GPUSSL_AES_CTR + i % 4)},
                     RandomBytes(50),
                     keys[i % 3]});
  }
  ExpectAsDefault(items);
  EXPECT_EQ(Stat("key_schedules"), on_cpu() ? 0U : 3U);
}

TEST_P(BatchTest, SmallPayloadsOfSeveralCallersShareLaunches) {
  constexpr int kCallers = 4;
  constexpr int kEach = 50;
  const Item item = {{.operation = GPUSSL_AES_OFB}, RandomBytes(8000), RandomBytes(16)};
  std::deque<Payload> payloads;
  for (int i = 0; i < kCallers * kEach; ++i) payloads.emplace_back(engine(), std::vector{item});
  RunCallers({kCallers}, [&](int caller) {
    std::vector<gpussl_job*> jobs(kEach);
    for (int i = 0; i < kEach; ++i) jobs[i] = payloads[caller * kEach + i].Submit();
    for (gpussl_job* job : jobs) EXPECT_EQ(gpussl_wait(job), GPUSSL_OK);
    return false;
  });
  for (const Payload& payload : payloads) EXPECT_EQ(payload.Outcomes()[0], Expected(stock_, item));
  ExpectServed(payloads.size());
  EXPECT_LT(Stat("launches"), payloads.size() / 2);
}

TEST_P(BatchTest, DescriptorIsReadableOnceTheResultsAreThere) {
  const std::vector<Item> items = RandomItems(40, 20'000);
  Payload payload(engine(), items);
  gpussl_job* const job = payload.Submit();
  pollfd entry = {.fd = gpussl_job_fd(job), .events = POLLIN};
  ASSERT_EQ(poll(&entry, 1, 60'000), 1);
  EXPECT_EQ(gpussl_job_fd(job), entry.fd);  // Its lock also shows TSan the order, as poll cannot.
  EXPECT_EQ(payload.Outcomes().back(), Expected(stock_, items.back()));
  ExpectServed(items.size());
  EXPECT_EQ(gpussl_job_fd(job), entry.fd);
  gpussl_wait(job);
  EXPECT_EQ(poll(&entry, 1, 0), 1);
  EXPECT_EQ(entry.revents, POLLNVAL);
}

TEST_P(BatchTest, CloseFinishesWhatWasSubmitted) {
  Payload payload(engine(),
                  std::vector<Item>(100, {{.operation = GPUSSL_AES_OFB}, Bytes(5000), Bytes(16)}));
  gpussl_job* const job = payload.Submit();
  Open({{"offload", "never"}});
  EXPECT_EQ(payload.results.back().length, 5000U);
  EXPECT_EQ(gpussl_wait(job), GPUSSL_OK);
}

// The request is pending from the start, so the first cancellation point in any call would take it.
TEST_P(BatchTest, NoCallIsCancelledOrChangesErrno) {
  const Item item = {{.operation = GPUSSL_AES_OFB}, RandomBytes(50'000), RandomBytes(16)};
  Outcome outcome;
  int error = 0;
  std::function<void()> calls = [&] {
    pthread_cancel(pthread_self());
    errno = EDOM;
    {
      const EnginePtr own = OpenEngine(
          {{"device", GetParam()}, {"offload", "always"}, {"tuning", "/none"}, {"pool_mib", "1"}});
      Payload payload(own.get(), {item}, {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_DEVICE});
      gpussl_job* const job = payload.Submit();
      gpussl_job_fd(job);
      gpussl_wait(job);
      outcome = payload.Outcomes()[0];
      StatsOf(own.get());
    }
    error = errno;
  };
  const auto body = [](void* work) -> void* {
    (*static_cast<std::function<void()>*>(work))();
    pthread_testcancel();
    return nullptr;
  };
  pthread_t thread = {};
  void* end = nullptr;
  ASSERT_EQ(pthread_create(&thread, nullptr, body, &calls), 0);
  pthread_join(thread, &end);
  EXPECT_EQ(end, PTHREAD_CANCELED);
  EXPECT_EQ(error, EDOM);
  EXPECT_EQ(outcome, Expected(stock_, item));
}

TEST_P(BatchTest, AutoLeavesALoneRecordToTheCpu) {
  Open({{"offload", "auto"}});
  const Item item = {{.operation = GPUSSL_AES_CBC_ENCRYPT}, RandomBytes(16384), RandomBytes(16)};
  EXPECT_EQ(Payload(engine(), {item}).Run()[0], Expected(stock_, item));
  EXPECT_EQ(Stat(on_cpu() ? "no_device" : "cpu_quicker"), 1U);
}

TEST_P(BatchTest, BadDescriptorIsRefusedByItsIndexAndNothingIsWritten) {
  using Message = gpussl_message;
  const std::pair<const char*, void (*)(Message&)> faults[] = {
      {"operation is unknown", [](Message& m) { m.operation = 0; }},
      {"operation is unknown", [](Message& m) { m.operation = 200; }},
      {"reserved", [](Message& m) { m.reserved = 1; }},
      {"outside the input", [](Message& m) { m.input_offset = 4 * 64 - 63; }},
      {"outside the input", [](Message& m) { m.input_offset = UINT64_MAX - 10; }},
      {"impossibly long", [](Message& m) { m.input_length = UINT64_MAX - 15; }},
      {"outside the output", [](Message& m) { m.output_offset = UINT64_MAX; }},
      {"outside the key", [](Message& m) { m.key_offset = UINT32_MAX - 3; }},
      {"outside the key",
       [](Message& m) { m.operation = GPUSSL_HMAC_SHA1, m.mac_key_length = 17; }},
      {"mac_key_length is 0", [](Message& m) { m.operation = GPUSSL_HMAC_SHA1; }},
      {"the digest field",
       [](Message& m) {
         m.operation = GPUSSL_HMAC_SHA1, m.key_length = 0, m.digest = GPUSSL_DIGEST_SHA256;
       }},
      {"the digest field", [](Message& m) { m.operation = 8, m.digest = GPUSSL_DIGEST_SHA256; }},
      {"mac_key_length is 0", [](Message& m) { m.operation = GPUSSL_HMAC_SHA256; }},
      {"16, 24 or 32", [](Message& m) { m.key_length = 15; }},
      {"whole blocks", [](Message& m) { m.input_length = 63; }},
      {"never empty", [](Message& m) { m.operation = 2, m.padding = 1, m.input_length = 0; }},
      {"padding is not for", [](Message& m) { m.operation = GPUSSL_AES_CTR, m.padding = 1; }},
      {"no encrypt-then-MAC record", [](Message& m) { m.operation = 10, m.input_length = 41; }},
      {"at most 16384", [](Message& m) { m.operation = 8, m.input_length = 16385; }},
      {"tls_version", [](Message& m) { m.operation = 9, m.tls_version = 0x0301; }},
      {"no key 7", [](Message& m) { m.operation = GPUSSL_RSA_SIGN, m.rsa_key = 7; }},
      {"overlaps that of descriptor 1", [](Message& m) { m.output_offset = --m.input_offset; }},
      {"overlaps that of descriptor 0", [](Message& m) { m.output_offset = 0; }},
      {"overlaps the output of descriptor 0", [](Message& m) { m.input_offset = 0; }},
      {"same byte", [](Message& m) { m.input_length = 32, m.output_offset += 16; }},
  };
  const std::vector<Item> items(
      4, {{.operation = GPUSSL_AES_CBC_ENCRYPT}, RandomBytes(64), RandomBytes(16)});
  for (const auto& [cause, damage] : faults) {
    Payload payload(engine(), items, {.in_place = true});
    payload.results.assign(4, {123, GPUSSL_BAD_INPUT});
    damage(payload.messages[2]);
    gpussl_job* job = nullptr;
    size_t refused = 0;
    EXPECT_EQ(gpussl_submit(engine(), &payload.payload, &job, &refused), GPUSSL_BAD_DESCRIPTOR)
        << cause;
    EXPECT_EQ(refused, 2U) << cause;
    EXPECT_NE(std::string(gpussl_last_error()).find(cause), std::string::npos)
        << gpussl_last_error();
    EXPECT_EQ(job, nullptr);
    EXPECT_EQ(payload.results[0].length, 123U);
    EXPECT_TRUE(std::equal(items[0].input.begin(), items[0].input.end(),
                           static_cast<uint8_t*>(payload.payload.output)));
  }
  ExpectServed(0);
}

// Several threads check a long list, each a part of it.
TEST_P(BatchTest, FirstBadDescriptorOfALongListIsRefused) {
  const std::vector items(3 * 4096, Item{{.operation = GPUSSL_AES_CTR}, Bytes(3), Bytes(16)});
  Payload payload(engine(), items);
  const auto refused = [&] {
    gpussl_job* job = nullptr;
    size_t index = 0;
    EXPECT_EQ(gpussl_submit(engine(), &payload.payload, &job, &index), GPUSSL_BAD_DESCRIPTOR);
    return index;
  };
  payload.messages[8192].output_offset = payload.messages[8191].output_offset;
  EXPECT_EQ(refused(), 8192U);
  payload.messages[9000].key_length = payload.messages[5000].key_length = 17;
  EXPECT_EQ(refused(), 5000U);
}

TEST_P(BatchTest, BadArgumentsNameTheCause) {
  const auto expect = [](gpussl_status status, const std::string& cause) {
    EXPECT_EQ(status, GPUSSL_BAD_ARGUMENT) << cause;
    EXPECT_NE(std::string(gpussl_last_error()).find(cause), std::string::npos)
        << gpussl_last_error();
  };
  gpussl_engine* other = nullptr;
  expect(gpussl_open(std::array<const char*, 2>{"ofload=always"}.data(), &other), "is no setting");
  expect(gpussl_open(std::array<const char*, 2>{" Pool_MiB = 0"}.data(), &other),
         "from 1 to 16384");
  expect(gpussl_free(engine(), &other), "not from this engine");
  expect(gpussl_rsa_forget(engine(), 1), "no key 1");

  gpussl_job* job = nullptr;
  Payload payload(engine(), RandomItems(2, 100), {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED});
  expect(gpussl_submit(nullptr, &payload.payload, &job, nullptr), "engine is null");
  ++payload.payload.output_size;
  expect(gpussl_submit(engine(), &payload.payload, &job, nullptr), "past the end");
  payload.payload.results = nullptr;
  expect(gpussl_submit(engine(), &payload.payload, &job, nullptr), "results is null");

  const pid_t child = fork();
  if (child == 0) {
    _exit(gpussl_free(engine(), payload.payload.output) == GPUSSL_BAD_ARGUMENT ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

GPUSSL_ON_EACH_BACK_END(BatchTest);

}  // namespace
}  // namespace gpussl::test
