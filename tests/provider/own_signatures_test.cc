// A program's own ECDSA and ML-DSA keys sign on a device as they do with OpenSSL alone.
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/provider.h>
#include <openssl/ssl.h>

#include <thread>

#include "tests/support/callers.h"
#include "tests/support/daemon_process.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/signature_params.h"

namespace gpussl::test {
namespace {

constexpr const char* kCurves[] = {"P_256", "P_384"};

class OwnSignatureTest : public ProviderFixture {
 protected:
  struct Pair {
    Party ours, stock;
  };

  [[nodiscard]] static Party InFile(const Context& context, const Party& from) {
    return {context, Decode(context, Encode(from.key.get(), EVP_PKEY_KEYPAIR, "PEM", nullptr))};
  }
  [[nodiscard]] Pair NewPair(const std::string& kind) const {
    Party stock(stock_, NewKey(stock_, kind));
    return {InFile(ours_, stock), std::move(stock)};
  }

  // Counted returns where the signatures of all three algorithms ran since its last call.
  Split Counted() {
    Split now;
    for (const char* algorithm : {"ecdsa", "eddsa", "mldsa"}) {
      now.device += ours_.counts(algorithm).device;
      now.cpu += ours_.counts(algorithm).cpu;
    }
    return now - std::exchange(seen_, now);
  }
  void SetUp() override {
    ProviderFixture::SetUp();
    Counted();
  }

  const Bytes message_ = RandomBytes(300);

 private:
  Split seen_;
};

TEST_P(OwnSignatureTest, EachKindWithKernelsSignsOnTheDeviceAndTheRestAreLeftAlone) {
  for (const std::string& kind : KeyKinds()) {
    if (kind.starts_with("RSA")) continue;
    SCOPED_TRACE(kind);
    const uint64_t each = kind == "P_521" || kind == "ED25519" ? 0 : 1;
    const auto [ours, stock] = NewPair(kind);
    const Observed signature = SignWhole(ours, message_);
    EXPECT_TRUE(signature.errors.empty() && VerifiesWhole(stock, message_, signature.output));
    EXPECT_TRUE(VerifiesWhole(ours, message_, signature.output));
    EXPECT_FALSE(VerifiesWhole(ours, Bytes(300), signature.output));
    ERR_clear_error();
    EXPECT_EQ(Counted(), Split{.device = each});

    // Both ends sign, after the certificate.
    EXPECT_EQ(Handshake(ours, ours, ours, {TLS1_3_VERSION, "P-256"}), "");
    const Split counted = Counted();
    EXPECT_GE(counted.device, 3 * each);
    EXPECT_EQ(counted.cpu, 0U);
  }
}

TEST_P(OwnSignatureTest, JobPausesThroughTheDaemon) {
  DaemonProcess daemon(GetParam());
  daemon.Start();
  const Context client = Context::With(Forced({{"socket", daemon.socket()}, {"device", "99"}}));
  for (const char* kind : {"P_384", "ML_DSA_44"}) {
    if (*kind == 'M' && !OpenSslHas(5)) continue;
    const Party ours(client, NewKey(client, kind));
    Observed signature;
    Job job([&] { signature = SignWhole(ours, message_); });
    ASSERT_FALSE(job.Step());
    job.Finish();
    EXPECT_TRUE(VerifiesWhole(InFile(stock_, ours), message_, signature.output)) << kind;
    EXPECT_EQ(Counted(), Split{.device = 1});
  }
}

TEST_P(OwnSignatureTest, EcdsaTakesAnyDigestAndFailsAsOpenSslDoes) {
  for (const char* curve : kCurves) {
    const auto [ours, stock] = NewPair(curve);
    for (const size_t size : {1, 32, 33, 48, 49, 5000}) {
      const Bytes digest = RandomBytes(size);
      EXPECT_TRUE(stock.Verifies(digest, ours.Sign(digest).output)) << size;
    }
    Bytes digest(64);
    EVP_Q_digest(stock.context, "SHA3-512", nullptr, message_.data(), message_.size(),
                 digest.data(), nullptr);
    EXPECT_TRUE(stock.Verifies(digest, ours.DigestSign(message_, "SHA3-512").output));
    EXPECT_EQ(Counted(), Split{.device = 7});

    const Parameters sha256 = {{"digest", "SHA256"}};
    EXPECT_EQ(ours.Sign(Bytes(31), sha256), stock.Sign(Bytes(31), sha256));
    EXPECT_EQ(ours.DigestSign(message_, "none such"), stock.DigestSign(message_, "none such"));
    const auto with_little_room = [](const Party& party) {
      const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(party.context, party.key.get(), nullptr));
      return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
        *length = EVP_PKEY_get_size(party.key.get()) - 1;
        EVP_PKEY_sign_init(context.get());
        return EVP_PKEY_sign(context.get(), output, length, Bytes(32).data(), 32);
      });
    };
    EXPECT_EQ(with_little_room(ours), with_little_room(stock));
    EXPECT_EQ(Counted(), Split{.cpu = 2});
  }
}

TEST_P(OwnSignatureTest, FinishedContextStartsAgainWithAnotherDigest) {
  const auto [ours, stock] = NewPair("P_256");
  const auto twice = [&, &verifier = stock](const Party& party) {
    const MdCtxPtr context(EVP_MD_CTX_new());
    std::vector<int> statuses;
    for (const char* digest : {"SHA512", "SHA256"}) {
      EVP_MD_CTX_set_flags(context.get(), EVP_MD_CTX_FLAG_FINALISE);
      statuses.push_back(
          EVP_DigestSignInit_ex(context.get(), nullptr, digest, party.context, nullptr,
                                statuses.empty() ? party.key.get() : nullptr, nullptr));
      const Observed signature = Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
        return EVP_DigestSign(context.get(), output, length, message_.data(), message_.size());
      });
      statuses.push_back(VerifiesWhole(verifier, message_, signature.output) ? 1 : 0);
    }
    ERR_clear_error();
    return statuses;
  };
  EXPECT_EQ(twice(ours), twice(stock));
  EXPECT_EQ(Counted(), Split{.device = 2});
}

TEST_P(OwnSignatureTest, DerivedNonceIsOpenSsls) {
  if (!OpenSslHas(2)) GTEST_SKIP() << "RFC 6979 needs OpenSSL 3.2";
  for (const char* curve : kCurves) {
    const auto [ours, stock] = NewPair(curve);
    const Parameters derived = {{"nonce-type", "1"}};
    EXPECT_EQ(ours.DigestSign(message_, "SHA384", derived),
              stock.DigestSign(message_, "SHA384", derived));
    EXPECT_EQ(Counted(), Split{.cpu = 1});
  }
}

TEST_P(OwnSignatureTest, UnsoundKeyStaysWithOpenSsl) {
  const Pair sound = NewPair("P_256");
  Bytes point(65);
  ASSERT_EQ(EVP_PKEY_get_octet_string_param(sound.stock.key.get(), OSSL_PKEY_PARAM_PUB_KEY,
                                            point.data(), point.size(), nullptr),
            1);
  // One scalar does not match the point, and the other is above the group's order.
  for (Bytes scalar : {Bytes(32, 1), Bytes(32, 0xff)}) {
    List numbers = {
        Text(OSSL_PKEY_PARAM_GROUP_NAME, "P-256"), Octets(OSSL_PKEY_PARAM_PUB_KEY, point),
        OSSL_PARAM_construct_BN(OSSL_PKEY_PARAM_PRIV_KEY, scalar.data(), scalar.size())};
    const auto sign = [&](const Context& context) {
      const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_name(context.get(), "EC", nullptr));
      EVP_PKEY* key = nullptr;
      EVP_PKEY_fromdata_init(maker.get());
      EXPECT_EQ(EVP_PKEY_fromdata(maker.get(), &key, EVP_PKEY_KEYPAIR, numbers.data()), 1);
      const Observed signature = Party(context, PkeyPtr(key)).Sign(Bytes(32, 7));
      return std::pair(signature.status, signature.errors);
    };
    const uint64_t before = ours_.Stat("key_invalid", "ecdsa");
    EXPECT_EQ(sign(ours_), sign(stock_));
    EXPECT_EQ(ours_.Stat("key_invalid", "ecdsa"), before + 1);
    EXPECT_EQ(Counted(), Split{.cpu = 1});
  }
}

// OpenSSL then drops the copy that it gave gpussl.
TEST_P(OwnSignatureTest, OperationOutlastsAChangeToItsKey) {
  const auto [ours, stock] = NewPair("P_256");
  const PkeyCtxPtr early(EVP_PKEY_CTX_new_from_pkey(ours.context, ours.key.get(), nullptr));
  ASSERT_EQ(EVP_PKEY_sign_init(early.get()), 1);
  ASSERT_EQ(EVP_PKEY_set_utf8_string_param(ours.key.get(), "point-format", "compressed"), 1);
  const Bytes digest = RandomBytes(32);
  EXPECT_TRUE(stock.Verifies(digest, ours.Sign(digest).output));
  const Observed signature = Observe(ours.key.get(), [&](uint8_t* output, size_t* length) {
    return EVP_PKEY_sign(early.get(), output, length, digest.data(), digest.size());
  });
  EXPECT_TRUE(stock.Verifies(digest, signature.output));
  EXPECT_EQ(Counted(), Split{.device = 2});
}

TEST_P(OwnSignatureTest, CheapKeyStartsNoDeviceUnderAuto) {
  const Context automatic =
      Context::With({{"device", GetParam()}, {"ecdsa_programs", "own_signatures_test"}});
  const Party ours(automatic, NewKey(automatic, "P_256"));
  const uint64_t before = ours_.Stat("cpu_quicker", "ecdsa");
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(ours.Sign(Bytes(32)).status, 1);
  EXPECT_EQ(ours_.Stat("cpu_quicker", "ecdsa") - before, 2000U);
}

TEST_P(OwnSignatureTest, KeyThatIsSoonFreedNeverLeavesTheCpuUnderAuto) {
  const Context automatic =
      Context::With({{"device", GetParam()}, {"ecdsa_programs", "own_signatures_test"}});
  const auto unrouted = [this] {
    return ours_.Stat("cpu_quicker", "ecdsa") + ours_.Stat("low_load", "ecdsa");
  };
  const Party stock(stock_, NewKey(stock_, "P_384"));
  const uint64_t before = unrouted();
  for (int i = 0; i < 300; ++i) ASSERT_EQ(InFile(automatic, stock).Sign(Bytes(48)).status, 1);
  EXPECT_EQ(unrouted() - before, 300U);
}

TEST_P(OwnSignatureTest, QueryThatOnlyExcludesAProviderStillOffloads) {
  for (const char* kind : {"P_384", "ML_DSA_44"}) {
    if (*kind == 'M' && !OpenSslHas(5)) continue;
    const Party ours = NewPair(kind).ours;
    const MdCtxPtr context(EVP_MD_CTX_new());
    ASSERT_EQ(EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, ours.context, "provider!=fips",
                                    ours.key.get(), nullptr),
              1);
    const Observed signature = Observe(ours.key.get(), [&](uint8_t* output, size_t* length) {
      return EVP_DigestSign(context.get(), output, length, message_.data(), message_.size());
    });
    EXPECT_EQ(signature.status, 1);
    EXPECT_EQ(Counted(), Split{.device = 1}) << kind;
  }
}

TEST_P(OwnSignatureTest, ParametersThatFollowARefusalOutlastAFreshStart) {
  if (!OpenSslHas(5)) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  const auto [ours, stock] = NewPair("ML_DSA_44");
  const Bytes too_long(256);
  const Bytes name = RandomBytes(3);
  const auto sign = [&](const Party& party) {
    const MdCtxPtr context(EVP_MD_CTX_new());
    EVP_PKEY_CTX* inner = nullptr;
    EVP_DigestSignInit_ex(context.get(), &inner, nullptr, party.context, nullptr, party.key.get(),
                          nullptr);
    EXPECT_EQ(EVP_PKEY_CTX_set_params(inner, List{Octets("context-string", too_long)}.data()), 0);
    ERR_clear_error();
    const List good = {Octets("context-string", name), Number("deterministic", true)};
    EXPECT_EQ(EVP_PKEY_CTX_set_params(inner, good.data()), 1);
    EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, party.context, nullptr, nullptr,
                          nullptr);
    return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
      return EVP_DigestSign(context.get(), output, length, message_.data(), message_.size());
    });
  };
  EXPECT_EQ(sign(ours), sign(stock));
}

TEST_P(OwnSignatureTest, MldsaHasContextsExternalMuAndBothModes) {
  if (!OpenSslHas(5)) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  const auto [ours, stock] = NewPair("ML_DSA_44");
  EXPECT_NE(SignWhole(ours, message_), SignWhole(ours, message_));
  EXPECT_EQ(Counted(), Split{.device = 2});
  const OSSL_PARAM fixed = Number("deterministic", true);
  const Bytes context = RandomBytes(255);
  const Bytes mu(64, 1);
  for (const List& params :
       {List{fixed}, List{fixed, Octets("context-string", context)},
        List{fixed, Number("message-encoding", false)}, List{fixed, Number("mu", true)}}) {
    SCOPED_TRACE(params[params.size() - 2].key);
    EXPECT_EQ(SignWhole(ours, mu, params.data()), SignWhole(stock, mu, params.data()));
    EXPECT_EQ(SignByName(ours, "ML-DSA-44", Given::kMessage, mu, params),
              SignByName(stock, "ML-DSA-44", Given::kMessage, mu, params));
    EXPECT_EQ(Counted(), Split{.device = 2});
  }
  if (OpenSslHas(6)) {
    EXPECT_EQ(SignByName(ours, "ML-DSA-44", Given::kParts, message_, {fixed}),
              SignByName(stock, "ML-DSA-44", Given::kParts, message_, {fixed}));
    EXPECT_EQ(Counted(), Split{.device = 1});
  }
  const Bytes entropy(32, 1);
  const Bytes too_long(256);
  for (const List& params : {List{Octets("test-entropy", entropy)}, List{Number("mu", true)},
                             List{Octets("context-string", too_long)}}) {
    EXPECT_EQ(SignWhole(ours, message_, params.data()), SignWhole(stock, message_, params.data()));
  }
  EXPECT_EQ(Counted().device, 0U);
}

GPUSSL_ON_EACH_DEVICE(OwnSignatureTest);

std::string ProviderOfEcdsa(const Context& context) {
  const OsslPtr<EVP_SIGNATURE, EVP_SIGNATURE_free> ecdsa(
      EVP_SIGNATURE_fetch(context.get(), "ECDSA", nullptr));
  return OSSL_PROVIDER_get0_name(EVP_SIGNATURE_get0_provider(ecdsa.get()));
}

void LoadKeysOfEachForm() {
  const Context stock = Context::Stock();
  const Party rsa(stock, RawKey::OfSize(2048));
  const Party p384(stock, NewKey(stock, "P_384"));
  const Bytes message(32);
  for (const char* structure : {"PrivateKeyInfo", "type-specific"}) {
    for (const char* form : {"PEM", "DER"}) {
      SCOPED_TRACE(std::string(structure) + " in " + form);
      const Context ours = Context::With({});
      const auto load = [&](const EVP_PKEY* key) {
        return Party(ours, Decode(ours, Encode(key, EVP_PKEY_KEYPAIR, form, structure)));
      };
      const Party earlier = load(rsa.key.get());
      load(NewKey(stock, "P_256").get());
      Decode(ours, Encode(p384.key.get(), EVP_PKEY_PUBLIC_KEY, form, "SubjectPublicKeyInfo"));
      EXPECT_EQ(ProviderOfEcdsa(ours), "default");

      const Party later = load(p384.key.get());
      EXPECT_EQ(ProviderOfEcdsa(ours), "gpussl");
      const Split counts[] = {ours.counts("rsa"), ours.counts("ecdsa")};
      EXPECT_EQ(earlier.Sign(message), rsa.Sign(message));
      EXPECT_TRUE(p384.Verifies(message, later.Sign(message).output));
      EXPECT_EQ(ours.counts("rsa") - counts[0], Split{.cpu = 1});
      EXPECT_EQ(ours.counts("ecdsa") - counts[1], Split{.cpu = 1});
      EXPECT_EQ(Handshake(later, later, later, {TLS1_3_VERSION, "P-256"}), "");
      EXPECT_STREQ(OSSL_PROVIDER_get0_name(EVP_PKEY_get0_provider(NewKey(ours, "P_256").get())),
                   "default");
    }
  }
}

// It needs a process that has no second thread.
TEST(EcdsaPreferenceTest, BeginsWithAPrivateKeyThatWouldGain) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer starts a thread of its own";
#endif
  const auto scenario = [] {
    LoadKeysOfEachForm();
    const Context ours = Context::With({});
    const std::string file = Encode(NewKey(ours, "P_384").get(), EVP_PKEY_KEYPAIR, "PEM", nullptr);
    std::thread([&] { Decode(ours, file); }).join();
    EXPECT_EQ(ProviderOfEcdsa(ours), "default");
    Decode(ours, file);
    EXPECT_EQ(ProviderOfEcdsa(ours), "gpussl");
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), "");
}

TEST(SecureHeapTest, MldsaKeyTakesNoMoreOfItThanWithOpenSslAlone) {
  if (!OpenSslHas(5)) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  const auto scenario = [] {
    CRYPTO_secure_malloc_init(1 << 20, 16);
    const auto room_taken = [](const Context& context) {
      const Party party(context, NewKey(context, "ML_DSA_65"));
      const size_t before = CRYPTO_secure_used();
      EXPECT_EQ(SignWhole(party, Bytes(32)).status, 1);
      return CRYPTO_secure_used() - before;
    };
    EXPECT_EQ(room_taken(Context::With({})), room_taken(Context::Stock()));
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gpussl::test
