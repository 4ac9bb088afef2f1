// Run under valgrind, this marks secrets as undefined, so that any branch or address that follows
// from one is an error. It covers key set-up, the emulated kernels, the padding checks and the
// channel.
//
// Each case ends by leaking its result on purpose, and fails unless valgrind sees that.
#include <gtest/gtest.h>
#include <valgrind/memcheck.h>

#include <cstring>
#include <thread>

#include "batching/common/devices/open.h"
#include "batching/schemes/mldsa/mldsa.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "batching/schemes/rsa/oaep.h"
#include "cuda/device/launch_builder.h"
#include "cuda/rsa/key_setup.h"
#include "cuda/rsa/wide_key.h"
#include "tests/support/direct_device.h"
#include "tests/support/direct_family.h"
#include "tests/support/evp.h"
#include "tests/support/key_holder.h"
#include "tests/support/plain_mldsa.h"
#include "tests/support/streams.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

void MakeSecret(auto& first, auto&... more) {
  VALGRIND_MAKE_MEM_UNDEFINED(&first, sizeof(first));
  if constexpr (sizeof...(more) != 0) MakeSecret(more...);
}

unsigned Errors() { return VALGRIND_COUNT_ERRORS; }

class ConstantTimeTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(RUNNING_ON_VALGRIND); }

  // ExpectOnlyPlantedLeak takes a byte that should follow from the secrets.
  void ExpectOnlyPlantedLeak(const uint8_t& result) {
    EXPECT_EQ(Errors(), errors_) << "valgrind's report above names the leak";
    errors_ = Errors();
    static volatile uint8_t table[256];
    table[0] = table[result];
    EXPECT_GT(Errors(), errors_) << "the planted leak went unseen";
    errors_ = Errors();
  }

 private:
  unsigned errors_ = Errors();
};

TEST_F(ConstantTimeTest, KeySetUpAndEachPlanOfEachSize) {
  const auto device = OpenRsaDevice(kEmulator, DeviceUse::kPayloads);
  for (const int bits : {256, 513, 1025, 1537}) {
    const RawKey key = RawKey::Generate(bits, 256);
    rsa::PrivateKey numbers = {};
    CopyKey(key.numbers(), numbers);
    MakeSecret(numbers.prime, numbers.exponent, numbers.q_inverse);
    rsa::KeyImage image;
    const int size = rsa::PrepareKey(numbers, image).value();
    rsa::PrepareWideKey(numbers, size, image);
    // The larger sizes stop early, and so take the path of a failed check.
    if (size != 0) image.exponent_limbs = 1;
    device->StoreKey(0, image);

    for (const rsa::Plan plan : {rsa::Plan::kLatency, rsa::Plan::kThroughput, rsa::Plan::kWide}) {
      rsa::Task& task = device->tasks(0)[0];
      FillTask(task, 0, size, key.RandomInput());
      MakeSecret(task.input, task.blinding);
      device->Start(0, {size, plan, 1, static_cast<int>(image.exponent_limbs)});
      while (VerdictOf(task) == kTaskPending) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
      EXPECT_EQ(task.verdict, size == 0 ? kTaskPassed : kTaskFailedCheck);
      const void* const result =
          size == 0 ? &task.output[rsa::PrimeLimbs(0) + 9] : &image.by_residue[0][0].a_squared.a;
      ExpectOnlyPlantedLeak(*static_cast<const uint8_t*>(result));
    }
    ExpectOnlyPlantedLeak(static_cast<uint8_t>(image.wide.halves[1].schedule[9]));
  }
}

// The digest is public, and so is the verdict.
TEST_F(ConstantTimeTest, EcdsaKeySetUpAndEachPlan) {
  for (const char* name : {"p256", "p384"}) {
    const Scheme& scheme = *SchemeNamed(name);
    DirectFamily device(scheme, kEmulator, 1);
    Bytes scalar = RandomBytes(scheme.bits / 8);
    scalar[0] = 1;
    VALGRIND_MAKE_MEM_UNDEFINED(scalar.data(), scalar.size());
    VALGRIND_MAKE_MEM_UNDEFINED(device.seed().data(), device.seed().size());
    for (int plan = 0; plan < device.plans(); ++plan) {
      device.Stage(0, device.Upload(device.ImageOf(scalar)), RandomBytes(30));
      device.Run(plan, 1);
      EXPECT_TRUE(device.Passed(0));
      ExpectOnlyPlantedLeak(device.OutputOf(0)[9]);
    }
  }
}

TEST_F(ConstantTimeTest, EachAesAndHmacOperation) {
  using bulk::Op;
  const auto device = OpenBulkDevice(kEmulator, {1, 16, 4096, 4096});
  const auto run = [&](Op op, uint32_t key_bytes, Bytes input) {
    Bytes output(input.size() + 128);
    bulk::Task task = {.length = static_cast<uint32_t>(input.size()),
                       .input = input.data(),
                       .output = output.data(),
                       .op = op,
                       .finishes = true};
    bulk::LaunchBuilder builder(device->streams()[0]);
    bulk::KeyMaterial& key = builder.AddKey() = {
        .aes_bytes = key_bytes,
        .hash = op == Op::kHmacSha256 ? bulk::Hash::kSha256 : bulk::Hash::kSha1};
    MakeSecret(key.aes, key.mac, task.chain, task.tail);
    VALGRIND_MAKE_MEM_UNDEFINED(input.data(), input.size());
    builder.Add(task, {bulk::Memory::kOrdinary, bulk::Memory::kOrdinary});
    device->Start(0, builder.launch());
    while (!device->IsDone(0)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    ExpectOnlyPlantedLeak(builder.StagedOutputOf(0).back());
    return Bytes(builder.StagedOutputOf(0).begin(), builder.StagedOutputOf(0).end());
  };
  for (const uint32_t key_bytes : {16, 24, 32}) {
    for (const Op op : {Op::kSealMacFirst, Op::kCbcEncrypt, Op::kCfbEncrypt, Op::kOfb, Op::kHmac,
                        Op::kHmacSha256, Op::kCfbDecrypt, Op::kCtr}) {
      run(op, key_bytes, RandomBytes(301));
    }
    run(Op::kCbcDecrypt, key_bytes, RandomBytes(304));
    run(Op::kOpen, key_bytes, run(Op::kSealMacLast, key_bytes, RandomBytes(301)));
  }
}

// The ciphertext's end stands in for the secret, since OpenSSL's own handling of keys is not clean.
TEST_F(ConstantTimeTest, FromTheProviderToTheDeviceAndBack) {
  const Context context =
      Context::With({{"offload", "always"}, {"device", "emulator"}, {"deadline_ms", "60000"}});
  const RawKey& raw = RawKey::OfSize(512);
  Bytes ciphertext = raw.RandomInput();
  ciphertext[0] = 1;
  MakeSecret(ciphertext.back());
  ExpectOnlyPlantedLeak(
      Party(context, raw).Decrypt(ciphertext, {{"pad-mode", "none"}}).output.at(9));

  Bytes key = RandomBytes(16);
  Bytes data = RandomBytes(1024);
  for (Bytes* secret : {&key, &data}) VALGRIND_MAKE_MEM_UNDEFINED(secret->data(), secret->size());
  ExpectOnlyPlantedLeak(CbcOf(context, key, data).at(9));
  ExpectOnlyPlantedLeak(HmacOf(context, key, data).at(9));
  for (const char* algorithm : {"rsa", "aes", "hmac"}) {
    EXPECT_EQ(context.counts(algorithm).device, 1U);
  }
}

// valgrind cannot see the daemon write. The answer takes the place of the ciphertext in their
// shared memory, and so counts as secret where that did. This covers the caller's side of a held
// key.
TEST_F(ConstantTimeTest, FromTheProviderToAHeldKeyAndBack) {
  const RawKey& raw = RawKey::OfSize(512);
  KeyHolder daemon("emulator");
  const std::string reference = daemon.Add("key", raw);
  daemon.Start();
  for (const auto& [offload, where] : {std::pair("never", "cpu"), std::pair("always", "device")}) {
    const Context context = Context::With(
        {{"socket", daemon.socket()}, {"offload", offload}, {"deadline_ms", "60000"}});
    const Party party(context, LoadKeyFile(context, reference));
    ASSERT_TRUE(Eventually([&] { return SignsCorrectly(party, raw) && daemon.Held(where) != 0; }));

    Bytes ciphertext = raw.RandomInput();
    ciphertext[0] = 1;
    VALGRIND_MAKE_MEM_UNDEFINED(&ciphertext[32], 32);
    const uint64_t before = daemon.Held(where);
    ExpectOnlyPlantedLeak(party.Decrypt(ciphertext, {{"pad-mode", "none"}}).output.at(40));
    EXPECT_EQ(daemon.Held(where), before + 1);
  }
}

// The daemon's side: it makes the seed from the private exponent, and the caller decodes with it.
TEST_F(ConstantTimeTest, RejectionSeedOfAHeldKey) {
  const RawKey& key = RawKey::OfSize(512);
  Bytes digits = ToBytes(key.Get("d"), key.bytes());
  digits[0] = 1;  // OpenSSL looks at the top of a number.
  VALGRIND_MAKE_MEM_UNDEFINED(&digits[32], 32);
  const BignumPtr exponent(BN_bin2bn(digits.data(), static_cast<int>(digits.size()), nullptr));
  const ImplicitRejection rejection(exponent.get(), key.bytes());
  const Wiped<RejectionSeed> seed = rejection.SeedFor(key.RandomInput());
  ExpectOnlyPlantedLeak(seed[0]);

  Bytes block = key.RandomInput();
  Bytes output(block.size());
  VALGRIND_MAKE_MEM_UNDEFINED(block.data(), block.size());
  ImplicitRejection::DecodeWith(seed, block, output.data());
  ExpectOnlyPlantedLeak(output[0]);
}

// With the key whose seed is zeros, each mu has one attempt rejected for its hints, and others for
// z or r0. Of a key, only rho and tr are public.
TEST_F(ConstantTimeTest, MldsaKeySetUpAndEachPlanOfEachSet) {
  constexpr uint16_t kStartsOfMu[] = {1915, 1439, 100};
  for (int set = 0; set < 3; ++set) {
    const PlainMldsa::Parameters& parameters = PlainMldsa::kSets[set];
    DirectFamily device(*SchemeNamed(parameters.name), kEmulator, 2);
    Bytes key = PlainMldsa(parameters, Bytes(32)).PrivateKey();
    VALGRIND_MAKE_MEM_UNDEFINED(&key[32], 32);
    VALGRIND_MAKE_MEM_UNDEFINED(&key[128], key.size() - 128);
    VALGRIND_MAKE_MEM_UNDEFINED(device.seed().data(), device.seed().size());
    const void* const image = device.Upload(device.ImageOf(key));
    Bytes mu(64);
    std::memcpy(mu.data(), &kStartsOfMu[set], sizeof(uint16_t));
    for (int plan = 0; plan < device.plans(); ++plan) {
      device.Stage(0, image, mu, kMldsaDeterministic);
      device.Stage(1, image, mu);
      device.Run(plan, plan + 1);
      ASSERT_TRUE(device.Passed(plan));
      ExpectOnlyPlantedLeak(device.OutputOf(plan)[parameters.digest_bytes]);
    }
  }
}

TEST_F(ConstantTimeTest, OaepDecoding) {
  for (const uint32_t digest_size : {20, 28, 32, 48, 64}) {
    Bytes block = RandomBytes(256);
    Bytes output(block.size());
    VALGRIND_MAKE_MEM_UNDEFINED(block.data(), block.size());
    DecodeOaep(digest_size, block, output.data());
    ExpectOnlyPlantedLeak(output[0]);
  }
}

TEST_F(ConstantTimeTest, Pkcs1Decoding) {
  const RawKey& key = RawKey::OfSize(512);
  Bytes block = key.RandomInput();
  Bytes output(block.size());
  VALGRIND_MAKE_MEM_UNDEFINED(block.data(), block.size());
  ImplicitRejection(key.Get("d"), block.size()).Decode(key.RandomInput(), block, output.data());
  ExpectOnlyPlantedLeak(output[0]);
}

}  // namespace
}  // namespace gpussl::test
