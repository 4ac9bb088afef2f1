// Looks for secrets in the time that operations take. Each case runs again with a planted leak,
// which must be found. It wants an idle machine, so it is a stage of its own and not in ctest.
#include <openssl/err.h>
#include <openssl/rsa.h>
#include <openssl/sha.h>

#include <cstdio>
#include <numeric>

#include "batching/common/devices/open.h"
#include "batching/schemes/private_key.h"
#include "cuda/device/launch_builder.h"
#include "cuda/rsa/key_setup.h"
#include "provider/rsa/pkcs1_decoding.h"
#include "tests/support/direct_device.h"
#include "tests/support/direct_family.h"
#include "tests/support/each_device.h"
#include "tests/support/evp.h"
#include "tests/support/key_holder.h"
#include "tests/support/waiting.h"
#include "tests/timing/welch.h"

namespace gpussl::test {
namespace {

constexpr double kSignificant = 5;

void ExpectOnlyPlantedLeak(const std::string& name,
                           const std::function<Difference(bool)>& compare) {
  const Difference real = compare(/*planted=*/false);
  const Difference planted = compare(/*planted=*/true);
  std::printf("%s: %.1f ns, t = %.1f; with a planted leak %.1f ns, t = %.1f\n", name.c_str(),
              real.nanos, real.t, planted.nanos, planted.t);
  EXPECT_LT(std::abs(real.t), kSignificant) << name;
  EXPECT_GT(std::abs(planted.t), kSignificant) << name << ": the planted leak went unseen";
}

// Inputs gives the two classes from one array, in random places. So the work before a sample, and
// the state in which it leaves the caches, is the same for both.
template <typename T>
class Inputs {
 public:
  explicit Inputs(const std::function<T(bool)>& make) : all_(256) {
    std::vector<size_t> order(all_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    for (size_t i = 0; i < order.size(); ++i) {
      all_[order[i]] = make(i % 2 != 0);
      places_[i % 2].push_back(order[i]);
    }
  }
  const T& Next(bool second) {
    const std::vector<size_t>& places = places_[static_cast<size_t>(second)];
    return all_[places[random_() % places.size()]];
  }

 private:
  std::mt19937 random_{std::random_device{}()};
  std::vector<T> all_;
  std::vector<size_t> places_[2];
};

class TimingOnGpu : public EachDevice {};

// The planted leak is six more multiplications for the random keys, or four in the latency plan.
TEST_P(TimingOnGpu, RsaFixedAgainstRandom) {
  struct Case {
    rsa::KeyImage key;
    rsa::Task task;
  };
  const auto device = OpenRsaDevice(device_number(), DeviceUse::kPayloads);
  const auto compare = [&](int bits, rsa::Plan plan, int samples, bool planted) {
    const std::vector<RawKey> keys = RawKey::Many(bits, 16);
    const RawKey slower = RawKey::Generate(bits / 2, bits / 2, (1 << 19) + 1);
    const int size = bits / 1024 - 1;
    size_t made = 0;
    Inputs<Case> inputs([&](bool random) {
      Case each = {};
      const RawKey& key = !random ? keys[0] : planted ? slower : keys[made++ % keys.size()];
      ImageOf(key, each.key);
      if (random) FillTask(each.task, 0, size, key.RandomInput());
      each.task.blinding[0] |= 1;
      return each;
    });
    const auto prepare = [&](bool random) {
      const Case& next = inputs.Next(random);
      device->StoreKey(0, next.key);
      device->tasks(0)[0] = next.task;
    };
    return Compare(samples, prepare, [&] {
      device->Start(0, {size, plan, 1, rsa::PrimeLimbs(size)});
      AwaitVerdicts(*device, 0, 1);
      Require(device->tasks(0)[0].verdict == kTaskPassed, "the check");
    });
  };
  ExpectOnlyPlantedLeak("RSA-2048, latency plan", [&](bool planted) {
    return compare(2048, rsa::Plan::kLatency, 6000, planted);
  });
  ExpectOnlyPlantedLeak("RSA-2048, throughput plan", [&](bool planted) {
    return compare(2048, rsa::Plan::kThroughput, 6000, planted);
  });
  ExpectOnlyPlantedLeak("RSA-1024, wide plan", [&](bool planted) {
    return compare(1024, rsa::Plan::kWide, 10000, planted);
  });
}

// The first class has one key. With `fixes_nonce` it also has one seed and one digest. The planted
// leak is a `delay` for the second class.
void CompareSignatures(const Scheme& scheme, int device_number, bool fixes_nonce, Duration delay) {
  struct Case {
    Bytes image, seed, input;
  };
  DirectFamily device(scheme, device_number, 1);
  const auto fresh = [&] {
    DeviceKeyBytes key;
    const size_t size = OpenPrivateKey(GenerateKey(scheme).get())->CopyForDevice(key);
    return Case{device.ImageOf(std::span(key).first(size)), RandomBytes(device.seed().size()),
                RandomBytes(64)};
  };
  const Case fixed = fresh();
  Inputs<Case> inputs([&](bool random) { return random ? fresh() : fixed; });
  void* const key = device.Upload(fixed.image);
  for (int plan = 0; plan < device.plans(); ++plan) {
    ExpectOnlyPlantedLeak(
        std::string(scheme.title) + ", plan " + std::to_string(plan), [&](bool planted) {
          Duration extra = {};
          const auto prepare = [&](bool random) {
            const Case& next = inputs.Next(random);
            device.processor().Upload(key, std::as_bytes(std::span(next.image)));
            std::ranges::copy(fixes_nonce ? next.seed : RandomBytes(next.seed.size()),
                              device.seed().begin());
            device.Stage(0, key, next.input);
            extra = planted && random ? delay : 0ns;
          };
          return Compare(plan == 0 ? 3000 : 1500, prepare, [&] {
            device.Run(plan, 1);
            Require(device.Passed(0), "the check");
            for (const Time end = Clock::now() + extra; Clock::now() < end;) {
            }
          });
        });
  }
}

TEST_P(TimingOnGpu, EcdsaFixedAgainstRandom) {
  for (const char* name : {"p256", "p384"}) {
    CompareSignatures(*SchemeNamed(name), device_number(), /*fixes_nonce=*/true, 1us);
  }
}

// The number of attempts is public, so both classes draw fresh masks, and only the keys differ. It
// also makes the times vary, so the planted leak is larger.
TEST_P(TimingOnGpu, MldsaFixedAgainstRandom) {
  if (OpenSSL_version_num() < 0x30500000) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  for (const char* name : {"mldsa44", "mldsa65", "mldsa87"}) {
    CompareSignatures(*SchemeNamed(name), device_number(), /*fixes_nonce=*/false, 10us);
  }
}

// The planted leak is one more AES block for the random keys.
TEST_P(TimingOnGpu, RecordFixedAgainstRandom) {
  const auto device = OpenBulkDevice(device_number(), {1, 16, 4096, 4096});
  Inputs<Bytes> inputs([](bool random) { return random ? RandomBytes(512) : Bytes(512); });
  ExpectOnlyPlantedLeak("AES-CBC and HMAC-SHA1 record", [&](bool planted) {
    Bytes output(1024);
    std::optional<bulk::LaunchBuilder> builder;
    const auto prepare = [&](bool random) {
      const Bytes& secrets = inputs.Next(random);
      builder.emplace(device->streams()[0]);
      bulk::KeyMaterial& key = builder->AddKey() = {.aes_bytes = 16, .hash = bulk::Hash::kSha1};
      std::memcpy(key.aes, &secrets[400], 16);
      std::memcpy(key.mac, &secrets[416], 20);
      builder->Add({.length = planted && random ? 272U : 256U,
                    .input = secrets.data(),
                    .output = output.data(),
                    .op = bulk::Op::kSealMacFirst,
                    .finishes = true},
                   {bulk::Memory::kOrdinary, bulk::Memory::kOrdinary});
    };
    return Compare(6000, prepare, [&] {
      device->Start(0, builder->launch());
      while (!device->IsDone(0)) {
      }
    });
  });
}

// A valid block holds 48 bytes. An invalid one is random.
Bytes Pkcs1Block(const RawKey& key, bool invalid) {
  Bytes block = key.RandomInput();
  const Bytes message = RandomBytes(48);
  if (!invalid) {
    RSA_padding_add_PKCS1_type_2(block.data(), static_cast<int>(block.size()), message.data(), 48);
  }
  return block;
}

void Hash(size_t blocks) {
  static const std::array<uint8_t, SHA256_CBLOCK> kBlock = {};
  SHA256_CTX state = {};
  for (; blocks != 0; --blocks) SHA256_Transform(&state, kBlock.data());
}

// The planted leak is `blocks` of hashing after bad padding, at some tens of nanoseconds each.
void ComparePkcs1Decryptions(const std::string& name, const Context& context, const RawKey& raw,
                             EVP_PKEY* key, size_t blocks) {
  const PkeyCtxPtr decryption(EVP_PKEY_CTX_new_from_pkey(context.get(), key, nullptr));
  ASSERT_EQ(EVP_PKEY_decrypt_init(decryption.get()), 1);
  Inputs<Bytes> inputs([&](bool invalid) { return raw.RaiseToE(Pkcs1Block(raw, invalid)); });
  ExpectOnlyPlantedLeak(name, [&](bool planted) {
    Bytes input;
    Bytes output(raw.bytes());
    size_t extra = 0;
    const auto prepare = [&](bool invalid) {
      ERR_clear_error();
      input = inputs.Next(invalid);
      extra = planted && invalid ? blocks : 0;
    };
    return Compare(15000, prepare, [&] {
      size_t length = output.size();
      EVP_PKEY_decrypt(decryption.get(), output.data(), &length, input.data(), input.size());
      Hash(extra);
    });
  });
}

TEST_P(TimingOnGpu, Pkcs1DecryptionValidAgainstInvalid) {
  const Context context = Context::With({{"offload", "always"}, {"device", GetParam()}});
  const RawKey& raw = RawKey::OfSize(1024);
  ComparePkcs1Decryptions("PKCS#1 decryption through EVP", context, raw,
                          raw.Import(context.get()).get(), 32);
  EXPECT_GT(context.counts().device, 100 * context.counts().cpu);
}

// `where` is the daemon's count that should have nearly all of the work.
void CompareHeldDecryptions(const std::string& device, const std::string& where) {
  const RawKey& raw = RawKey::OfSize(1024);
  KeyHolder daemon(device);
  const std::string reference = daemon.Add("rsa", raw);
  daemon.Start();
  const Context context = Context::With({{"socket", daemon.socket()}, {"offload", "always"}});
  const Party party = {context, LoadKeyFile(context, reference)};
  // The daemon's CPU serves until its GPU has started and has the key.
  ASSERT_TRUE(Eventually([&] { return SignsCorrectly(party, raw) && daemon.Held(where) != 0; }));
  ComparePkcs1Decryptions("PKCS#1 decryption with a held key, on the " + where, context, raw,
                          party.key.get(), 64);
  EXPECT_GT(daemon.Held(where), 25000U);
}

TEST_P(TimingOnGpu, HeldPkcs1DecryptionValidAgainstInvalid) {
  CompareHeldDecryptions(GetParam(), "device");
}

INSTANTIATE_TEST_SUITE_P(Gpu, TimingOnGpu, testing::Values("auto"));

TEST(Timing, HeldPkcs1DecryptionValidAgainstInvalid) { CompareHeldDecryptions(kNoGpu, "cpu"); }

// Each class has as many keys, so that the caches treat them alike. In the first they are all the
// same one. The planted leak is some microseconds of hashing for the others.
TEST(Timing, HeldSignaturesFixedAgainstRandomKeys) {
  constexpr size_t kKeys = 8;
  for (const char* name : {"p256", "ed25519"}) {
    const Scheme& scheme = *SchemeNamed(name);
    const PkeyPtr fixed = GenerateKey(scheme);
    KeyHolder daemon(kNoGpu);
    daemon.Start();
    const Context context = Context::With({{"socket", daemon.socket()}});
    std::vector<PkeyPtr> keys;
    for (size_t i = 0; i < 2 * kKeys; ++i) {
      const std::string reference = daemon.Add(
          "key" + std::to_string(i), i % 2 == 0 ? fixed.get() : GenerateKey(scheme).get());
      keys.push_back(LoadKeyFile(context, reference));
    }

    const Bytes message = RandomBytes(32);
    const char* const digest = scheme.input == InputKind::kDigest ? "SHA256" : nullptr;
    std::mt19937 random(std::random_device{}());
    ExpectOnlyPlantedLeak(std::string(scheme.title) + " with a held key", [&](bool planted) {
      OsslPtr<EVP_MD_CTX, EVP_MD_CTX_free> signer;
      Bytes signature(2 * scheme.longest_output);
      size_t extra = 0;
      const auto prepare = [&](bool second) {
        signer.reset(EVP_MD_CTX_new());
        EVP_DigestSignInit_ex(signer.get(), nullptr, digest, context.get(), nullptr,
                              keys[2 * (random() % kKeys) + (second ? 1 : 0)].get(), nullptr);
        extra = planted && second ? 64 : 0;
      };
      return Compare(15000, prepare, [&] {
        size_t size = signature.size();
        const int status =
            EVP_DigestSign(signer.get(), signature.data(), &size, message.data(), message.size());
        Require(status == 1, "signing");
        Hash(extra);
      });
    });
  }
}

// The planted leak is one block of hashing after bad padding.
TEST(Timing, Pkcs1DecoderValidAgainstInvalid) {
  const RawKey& raw = RawKey::OfSize(2048);
  const ImplicitRejection rejection(raw.Get("d"), raw.bytes());
  const PkeyPtr key = raw.Import(nullptr);
  const OsslPtr<RSA, RSA_free> legacy(EVP_PKEY_get1_RSA(key.get()));
  Pkcs1Decoder::Learn(legacy.get(), rejection, RSA_PKCS1_PADDING);
  const Pkcs1Decoder decoder =
      Pkcs1Decoder::For(rejection, RSA_PKCS1_PADDING, raw.RandomInput()).value();
  Inputs<Bytes> inputs([&](bool invalid) { return Pkcs1Block(raw, invalid); });
  ExpectOnlyPlantedLeak("The PKCS#1 decoder alone", [&](bool planted) {
    Bytes block;
    Bytes output(raw.bytes());
    size_t extra = 0;
    const auto prepare = [&](bool invalid) {
      ERR_clear_error();
      block = inputs.Next(invalid);
      extra = planted && invalid ? 1 : 0;
    };
    return Compare(200'000, prepare, [&] {
      decoder.Decode(block, output.data());
      Hash(extra);
    });
  });
}

}  // namespace
}  // namespace gpussl::test
