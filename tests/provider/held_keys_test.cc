// A reference to a held key does what the key's own file does, and nothing that would reveal it.
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/prov_ssl.h>
#include <openssl/rsa.h>

#include <atomic>

#include "batching/common/system/clock.h"
#include "batching/common/system/files.h"
#include "tests/support/callers.h"
#include "tests/support/key_holder.h"
#include "tests/support/key_kinds.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

using testing::IsSubstring;

const Parameters kNone = {{"pad-mode", "none"}};

// WhyNotSigned returns nothing if the signature succeeds.
std::string WhyNotSigned(const Party& party) {
  const PkeyCtxPtr signer(EVP_PKEY_CTX_new_from_pkey(party.context, party.key.get(), nullptr));
  Bytes signature(EVP_PKEY_get_size(party.key.get()));
  size_t size = signature.size();
  const bool signs =
      EVP_PKEY_sign_init(signer.get()) == 1 &&
      EVP_PKEY_sign(signer.get(), signature.data(), &size, Bytes(20).data(), 20) == 1;
  return signs ? "" : TakeErrors() + ".";
}

// Contexts whose settings are equal share a connection, so each test's socket keeps it apart.
Context Client(const KeyHolder& daemon, SettingMap settings) {
  settings.insert(
      {{"socket", daemon.socket()}, {"deadline_ms", "60000"}, {"key_wait_ms", "60000"}});
  return Context::With(settings);
}

// ExpectLikeStock returns how many private operations it took.
uint64_t ExpectLikeStock(const Party& ours, const Party& stock, const RawKey& raw) {
  const Parameters pkcs1 = {{"pad-mode", "pkcs1"}};
  const Parameters oaep = {{"pad-mode", "oaep"}};
  const Parameters signing[] = {{{"digest", "SHA1"}},
                                {{"digest", "SHA1"}, {"pad-mode", "x931"}},
                                {{"digest", "SHA1"}, {"pad-mode", "pss"}, {"saltlen", "0"}}};
  const Parameters decrypting[] = {kNone,
                                   pkcs1,
                                   {{"implicit-rejection", "0"}},
                                   oaep,
                                   {{"pad-mode", "oaep"}, {"oaep-label", "a label"}}};
  const Bytes digest = RandomBytes(20);
  for (const Parameters& mode : signing)
    EXPECT_EQ(ours.Sign(digest, mode), stock.Sign(digest, mode));
  const Bytes garbage = raw.RandomInput();
  EXPECT_EQ(ours.Sign(garbage, kNone), stock.Sign(garbage, kNone));
  const Bytes ciphertexts[] = {stock.Encrypt(digest, pkcs1).output,
                               stock.Encrypt(Bytes(raw.bytes() - 11), pkcs1).output,
                               stock.Encrypt({}, pkcs1).output,
                               stock.Encrypt(digest, oaep).output,
                               garbage,
                               RandomBytes(40)};
  for (const Parameters& mode : decrypting) {
    for (const Bytes& input : ciphertexts) {
      EXPECT_EQ(ours.Decrypt(input, mode), stock.Decrypt(input, mode));
    }
    for (const Bytes& bad : {ToBytes(raw.Get("n"), raw.bytes()), Bytes(5000, 1)}) {
      EXPECT_EQ(ours.Decrypt(bad, mode), stock.Decrypt(bad, mode));
      EXPECT_EQ(ours.Sign(bad, kNone), stock.Sign(bad, kNone));
    }
  }
  Bytes secret = RandomBytes(48);
  secret[0] = secret[1] = 3;  // TLS 1.2.
  const Parameters tls = {{"pad-mode", std::to_string(RSA_PKCS1_WITH_TLS_PADDING)},
                          {"tls-client-version", std::to_string(TLS1_2_VERSION)}};
  EXPECT_EQ(ours.Decrypt(stock.Encrypt(secret, pkcs1).output, tls), (Observed{1, secret}));
  return std::size(signing) + 2 + std::size(decrypting) * std::size(ciphertexts);
}

class HeldOnDeviceTest : public EachDevice {
 protected:
  const Context stock_ = Context::Stock();
  const RawKey& raw_ = RawKey::OfSize(on_emulator() ? 512 : 2048);
  KeyHolder daemon_{GetParam()};

  void StartWithDevice() {
    daemon_.Start();
    daemon_.process().ReadUntil("using");
  }
};

TEST_P(HeldOnDeviceTest, EveryPaddingOnTheDeviceAndOnTheDaemonsCpu) {
  const std::string reference = daemon_.Add("www", raw_);
  StartWithDevice();
  for (const std::string offload : {"always", "never"}) {
    SCOPED_TRACE(offload);
    const Context context = Client(daemon_, {{"offload", offload}});
    const Split before = context.counts();
    const uint64_t count =
        ExpectLikeStock({context, LoadKeyFile(context, reference)}, {stock_, raw_}, raw_);
    EXPECT_EQ(context.counts() - before,
              offload == "always" ? Split{.device = count} : Split{.cpu = count});
    EXPECT_EQ(daemon_.Held(offload == "always" ? "device" : "cpu"), count);
  }
}

TEST_P(HeldOnDeviceTest, KeysThatTheKernelsDoNotTakeUseTheDaemonsCpu) {
  StartWithDevice();
  const Context context = Client(daemon_, {{"offload", "always"}});
  const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_name(stock_.get(), "RSA", nullptr));
  EVP_PKEY* three_primes = nullptr;
  ASSERT_TRUE(EVP_PKEY_keygen_init(maker.get()) == 1 &&
              EVP_PKEY_CTX_set_rsa_keygen_bits(maker.get(), 1024) == 1 &&
              EVP_PKEY_CTX_set_rsa_keygen_primes(maker.get(), 3) == 1 &&
              EVP_PKEY_generate(maker.get(), &three_primes) == 1);
  const BignumPtr p(BN_get_rfc3526_prime_2048(nullptr));
  const BignumPtr q(BN_get_rfc3526_prime_3072(nullptr));
  std::pair<const char*, PkeyPtr> keys[] = {
      {"key_primes", PkeyPtr(three_primes)},
      {"key_size", RawKey::FromPrimes(p.get(), q.get()).Import(stock_.get())},
      {"key_exponent", RawKey::Generate(256, 256, (uint64_t{1} << 40) + 15).Import(stock_.get())}};
  for (auto& [reason, key] : keys) {
    const Party ours(context, LoadKeyFile(context, daemon_.Add(reason, key.get())));
    const Party stock(stock_, std::move(key));
    const uint64_t before = context.CpuBecause(reason);
    const Bytes message = RandomBytes(20);
    EXPECT_EQ(ours.DigestSign(message, "SHA256"), stock.DigestSign(message, "SHA256"));
    EXPECT_EQ(ours.Decrypt(stock.Encrypt(message).output), (Observed{1, message}));
    EXPECT_EQ(context.CpuBecause(reason) - before, 2U) << reason;
  }
}

TEST_P(HeldOnDeviceTest, TheDaemonFollowsEachChangeAtOnce) {
  StartWithDevice();
  const Context always = Client(daemon_, {{"offload", "always"}});
  const Context never = Client(daemon_, {{"offload", "never"}});
  const std::string reference = daemon_.Add("www", raw_);
  const Party parties[] = {{always, LoadKeyFile(always, reference)},
                           {never, LoadKeyFile(never, reference)}};
  const auto keys_on_device = [&] {
    const std::string status = daemon_.Status();
    return NumberIn(status.substr(status.find("\"devices\"")), "keys");
  };
  for (const Party& party : parties) EXPECT_TRUE(SignsCorrectly(party, raw_));
  EXPECT_TRUE(Eventually([&] { return keys_on_device() == 1; }));

  daemon_.Add("www", raw_, {"--allow", "12345"});
  for (int i = 0; i < 2; ++i) {
    for (const Party& party : parties) EXPECT_TRUE(SignsCorrectly(party, raw_));
  }
  EXPECT_EQ(daemon_.Held("device"), 2U);  // One call learns that the key must be loaded again.
  EXPECT_PRED_FORMAT2(IsSubstring, " 6  root,12345", daemon_.Key({"list"}));

  daemon_.Key({"remove", "www"});
  for (const Party& party : parties) {
    EXPECT_PRED_FORMAT2(IsSubstring, "or the daemon does not hold it", WhyNotSigned(party));
  }
  EXPECT_TRUE(Eventually([&] { return keys_on_device() == 0; }));

  daemon_.Add("www", RawKey::Generate(256, 256));
  for (const Party& party : parties) EXPECT_NE(WhyNotSigned(party), "");
  daemon_.process().ReadUntil("the reference is to an earlier key of that name");
}

TEST_P(HeldOnDeviceTest, ThreadsAndJobsWaitThroughRestarts) {
  const std::string reference = daemon_.Add("www", raw_);
  StartWithDevice();
  for (const char* offload : {"always", "auto"}) {
    const Context context = Client(daemon_, {{"offload", offload}});
    const Party party(context, LoadKeyFile(context, reference));
    for (const Callers callers : {Callers{3}, Callers{1, 3}}) {
      std::atomic<bool> over = false;
      std::atomic<int> signed_so_far = 0;
      const auto await_progress = [&] {
        const int wanted = signed_so_far + 2 * callers.count();
        EXPECT_TRUE(Eventually([&] { return signed_so_far >= wanted; }));
      };
      const auto call = [&](int /*caller*/) {
        EXPECT_TRUE(SignsCorrectly(party, raw_));
        ++signed_so_far;
        return !over;
      };
      RunCallers(callers, call, [&] {
        for (const int signal : {SIGTERM, SIGKILL}) {
          await_progress();
          daemon_.Signal(signal);
          EXPECT_EQ(daemon_.process().Wait(), signal == SIGTERM ? 0 : 128 + signal);
          daemon_.Start();
        }
        await_progress();
        over = true;
      });
    }
    EXPECT_EQ(context.Text("stats").find("embedded"), std::string::npos);
  }
}

GPUSSL_ON_EACH_DEVICE(HeldOnDeviceTest);

class HeldKeyTest : public testing::Test {
 protected:
  Party Load(const Context& context) const { return {context, LoadKeyFile(context, reference_)}; }

  const Context stock_ = Context::Stock();
  const RawKey& raw_ = RawKey::OfSize(1024);
  KeyHolder daemon_{kNoGpu};
  const std::string reference_ = daemon_.Add("www", raw_);
  const Context ours_ = Client(daemon_, {});
  const TemporaryDirectory files_;
};

TEST_F(HeldKeyTest, MoreCallersThanTheDaemonGivesThreadsWithNoGpu) {
  daemon_.Start();
  const Party party = Load(ours_);
  constexpr int kThreads = 100;
  const Split before = ours_.counts();
  daemon_.Pause();  // So that all are waiting together.
  const auto call = [&](int /*caller*/) {
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(SignsCorrectly(party, raw_));
    return false;
  };
  RunCallers({kThreads}, call, [&] { daemon_.Signal(SIGCONT); });
  EXPECT_EQ(daemon_.Held("cpu"), 5U * kThreads);
  EXPECT_EQ(ours_.counts() - before, Split{.cpu = 5 * kThreads});
}

TEST_F(HeldKeyTest, AJobPausesUntilTheDaemonComes) {
  const Party party = Load(ours_);
  bool signs = false;
  Job job([&] { signs = SignsCorrectly(party, raw_); });
  Job abandoned([&] { SignsCorrectly(party, raw_); });
  EXPECT_FALSE(job.Step());
  EXPECT_FALSE(job.Step());
  if (!kSanitized) {  // An abandoned job's stack is a leak.
    EXPECT_FALSE(abandoned.Step());
    abandoned.Abandon();
  }
  daemon_.Start();
  job.Finish();
  EXPECT_TRUE(signs);
}

TEST_F(HeldKeyTest, ACallFailsOnceItHasWaitedAndTheNextDoesNotWait) {
  const Context impatient = Client(daemon_, {{"key_wait_ms", "300"}});
  const Party party = Load(impatient);
  const Time start = Clock::now();
  const std::string why = WhyNotSigned(party);
  EXPECT_GE(Clock::now() - start, 300ms);
  EXPECT_PRED_FORMAT2(
      IsSubstring, "held key \"www\": the daemon at " + daemon_.socket() + " is not running", why);

  // A job that does not wait ends at its first step, however long ago the other gave up.
  const auto waits = [&] {
    Job job([&] { EXPECT_NE(WhyNotSigned(party), ""); });
    if (job.Step()) return false;
    job.Finish();
    return true;
  };
  std::this_thread::sleep_for(400ms);
  EXPECT_FALSE(waits());
  daemon_.Start();
  EXPECT_TRUE(Eventually([&] { return SignsCorrectly(party, raw_); }));
  daemon_.Pause();
  EXPECT_PRED_FORMAT2(IsSubstring, "does not answer", WhyNotSigned(party));
  EXPECT_FALSE(waits());
  daemon_.Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return SignsCorrectly(party, raw_); }));
}

TEST_F(HeldKeyTest, AProgramThatMayNotConnectIsToldSo) {
  daemon_.Start();
  for (const char* offload : {"auto", "never"}) {
    const Context skipped =
        Client(daemon_, {{"skip_programs", "held_keys_test"}, {"offload", offload}});
    EXPECT_PRED_FORMAT2(IsSubstring, "named in skip_programs", WhyNotSigned(Load(skipped)));
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "socket is none", WhyNotSigned(Load(Context::With({}))));
  EXPECT_EQ(daemon_.Held("cpu"), 0U);
}

TEST_F(HeldKeyTest, AChildConnectsForItselfAndSoDoesOneThatClosesEverything) {
  daemon_.Start();
  const Party party = Load(ours_);
  EXPECT_TRUE(SignsCorrectly(party, raw_));
  const pid_t child = fork();
  if (child == 0) {
    const bool first = SignsCorrectly(party, raw_);
    closefrom(3);
    _exit(first && SignsCorrectly(party, raw_) && SignsCorrectly(party, raw_) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(SignsCorrectly(party, raw_));
  EXPECT_TRUE(Eventually([&] { return daemon_.Held("clients") == 1; }));
}

TEST_F(HeldKeyTest, AProcessThatDropsRootKeepsOnlyTheKeysThatItHadUsed) {
  if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
  constexpr uid_t kUser = 60001;
  const Party others(ours_, LoadKeyFile(ours_, daemon_.Add("other", raw_)));
  const Party users(ours_, LoadKeyFile(ours_, daemon_.Add("users", raw_, {"--allow", "60001"})));
  const Party used = Load(ours_);
  daemon_.Start();
  const pid_t child = fork();
  if (child == 0) {
    const bool as_root = SignsCorrectly(used, raw_);
    const bool afterwards = seteuid(kUser) == 0 && SignsCorrectly(used, raw_) &&
                            SignsCorrectly(users, raw_) && !WhyNotSigned(others).empty();
    _exit(as_root && afterwards ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(daemon_.Held("refused"), 1U);
}

TEST_F(HeldKeyTest, ItComparesCopiesAndExportsAsItsPublicHalf) {
  const Party ours = Load(ours_);
  const Party stock(stock_, raw_);
  EVP_PKEY* const key = ours.key.get();
  EXPECT_EQ(EVP_PKEY_eq(key, raw_.Import(ours_.get()).get()), 1);
  EXPECT_EQ(EVP_PKEY_eq(stock.key.get(), key), 1);
  EXPECT_EQ(EVP_PKEY_eq(key, RawKey::OfSize(512).Import(ours_.get()).get()), 0);
  EXPECT_EQ(Encode(key, EVP_PKEY_PUBLIC_KEY, "DER", "SubjectPublicKeyInfo"),
            Encode(stock.key.get(), EVP_PKEY_PUBLIC_KEY, "DER", "SubjectPublicKeyInfo"));
  EXPECT_EQ(TakeErrors(), "");

  const std::string refusal = "only the gpussl daemon has the key \"www\"";
  for (const char* form : {"PEM", "DER", "TEXT", "MSBLOB"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, refusal, Encode(key, EVP_PKEY_KEYPAIR, form, nullptr));
  }
  OSSL_PARAM* numbers = nullptr;
  EXPECT_NE(EVP_PKEY_todata(key, EVP_PKEY_KEYPAIR, &numbers), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, refusal, TakeErrors());
  BIGNUM* d = nullptr;
  EXPECT_EQ(EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_RSA_D, &d), 0);

  daemon_.Start();  // Nothing so far has needed it.
  Party copy(ours_, PkeyPtr(EVP_PKEY_dup(key)));
  EXPECT_TRUE(SignsCorrectly(copy, raw_));
  copy.query = "?provider=default";
  const Bytes message = RandomBytes(50);
  EXPECT_EQ(copy.DigestSign(message, "SHA256"), stock.DigestSign(message, "SHA256"));
  const PkeyCtxPtr checker(EVP_PKEY_CTX_new_from_pkey(ours_.get(), key, nullptr));
  EXPECT_EQ(EVP_PKEY_check(checker.get()), 1);
  daemon_.Key({"remove", "www"});
  EXPECT_EQ(EVP_PKEY_public_check(checker.get()), 1);
  EXPECT_EQ(EVP_PKEY_check(checker.get()), 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "does not hold it", TakeErrors());
}

TEST_F(HeldKeyTest, PssKeysKeepTheirRestrictions) {
  daemon_.Start();
  for (const char* digest : {"", "SHA1", "SHA384"}) {
    const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_name(stock_.get(), "RSA-PSS", nullptr));
    EVP_PKEY* made = nullptr;
    ASSERT_TRUE(EVP_PKEY_keygen_init(maker.get()) == 1 &&
                EVP_PKEY_CTX_set_rsa_keygen_bits(maker.get(), 1024) == 1);
    if (*digest != '\0') {
      EVP_PKEY_CTX_set_rsa_pss_keygen_md_name(maker.get(), digest, nullptr);
      EVP_PKEY_CTX_set_rsa_pss_keygen_mgf1_md_name(maker.get(), "SHA256");
      EVP_PKEY_CTX_set_rsa_pss_keygen_saltlen(maker.get(), 0);
    }
    ASSERT_EQ(EVP_PKEY_generate(maker.get(), &made), 1);
    const Party stock(stock_, PkeyPtr(made));
    const Party ours(ours_, LoadKeyFile(ours_, daemon_.Add(std::string("pss") + digest, made)));
    EXPECT_EQ(Encode(ours.key.get(), EVP_PKEY_PUBLIC_KEY, "PEM", "SubjectPublicKeyInfo"),
              Encode(made, EVP_PKEY_PUBLIC_KEY, "PEM", "SubjectPublicKeyInfo"));
    for (const char* with : {"SHA1", "SHA384"}) {
      EXPECT_EQ(ours.DigestSign({1, 2}, with, {{"saltlen", "0"}}),
                stock.DigestSign({1, 2}, with, {{"saltlen", "0"}}));
    }
  }
  EXPECT_EQ(daemon_.Held("cpu"), 4U);
}

}  // namespace
}  // namespace gpussl::test
