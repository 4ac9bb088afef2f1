// A reference of any kind signs as its key's file does, in every way that OpenSSL offers.
#include <gtest/gtest.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "batching/schemes/private_key.h"
#include "tests/support/key_holder.h"
#include "tests/support/key_kinds.h"
#include "tests/support/signature_params.h"

namespace gpussl::test {
namespace {

using testing::IsSubstring;

// The suite has one daemon, which holds one key of each kind that a test has asked for.
class HeldSignatureTest : public testing::Test {
 protected:
  struct Pair {
    Party ours, stock;
  };

  static void SetUpTestSuite() { daemon_.emplace(kNoGpu); }
  static void TearDownTestSuite() { daemon_.reset(); }

  Pair Hold(const std::string& kind) {
    PkeyPtr key = NewKey(stock_, kind);
    const std::string reference = daemon_->Add("key" + std::to_string(keys_), key.get());
    if (keys_++ == 0) daemon_->Start();
    return {{ours_, LoadKeyFile(ours_, reference)}, {stock_, std::move(key)}};
  }

  static inline std::optional<KeyHolder> daemon_;
  static inline int keys_ = 0;
  const Context stock_ = Context::Stock();
  const Context ours_ = Context::With({{"socket", daemon_->socket()}, {"key_wait_ms", "60000"}});
  const Bytes message_ = RandomBytes(300);
};

TEST_F(HeldSignatureTest, EveryKindSignsChecksAndShakesHands) {
  for (const std::string& kind : KeyKinds()) {
    SCOPED_TRACE(kind);
    auto [ours, stock] = Hold(kind);
    const uint64_t before = daemon_->Held("cpu");
    const std::string counter(kAlgorithmNames[OpenPrivateKey(stock.key.get())->scheme().algorithm]);
    const Split counted = ours_.counts(counter);
    for (const char* query : {"?provider=default", "provider!=fips", ""}) {
      ours.query = query;
      const Observed signature = SignWhole(ours, message_);
      EXPECT_TRUE(signature.errors.empty() && VerifiesWhole(stock, message_, signature.output))
          << query << ": " << signature;
    }
    const Party copy(ours_, PkeyPtr(EVP_PKEY_dup(ours.key.get())));
    const PkeyCtxPtr checker(EVP_PKEY_CTX_new_from_pkey(ours_.get(), copy.key.get(), nullptr));
    EXPECT_EQ(EVP_PKEY_check(checker.get()), 1) << TakeErrors();
    EXPECT_EQ(daemon_->Held("cpu") - before, 4U);
    EXPECT_EQ(ours_.counts(counter) - counted, Split{.cpu = 4});

    EXPECT_EQ(Handshake(ours, stock, ours, {TLS1_3_VERSION, "P-256"}), "");
    EXPECT_EQ(Handshake(stock, ours, stock, {TLS1_3_VERSION, "X25519"}), "");
    if (!kind.starts_with("ML")) {
      EXPECT_EQ(Handshake(ours, ours, stock, {TLS1_2_VERSION, "P-256:P-384:P-521"}), "");
    }

    daemon_->Key({"remove", "key" + std::to_string(keys_ - 1)});
    EXPECT_EQ(EVP_PKEY_public_check(checker.get()), 1);
    EXPECT_EQ(EVP_PKEY_check(checker.get()), 0);
    EXPECT_PRED_FORMAT2(IsSubstring, "gpussl cannot use the held key", TakeErrors());
  }
}

TEST_F(HeldSignatureTest, SizesAreAsWithTheFile) {
  for (const std::string& kind : KeyKinds()) {
    const auto sizes = [&](const Party& party) {
      const MdCtxPtr context(EVP_MD_CTX_new());
      EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, party.context, nullptr,
                            party.key.get(), nullptr);
      size_t asked = 0;
      EVP_DigestSign(context.get(), nullptr, &asked, message_.data(), message_.size());
      size_t short_of_it = asked - 1;
      const int status = EVP_DigestSign(context.get(), Bytes(short_of_it).data(), &short_of_it,
                                        message_.data(), message_.size());
      ERR_clear_error();
      return std::pair(asked, status);
    };
    const auto [ours, stock] = Hold(kind);
    EXPECT_EQ(sizes(ours), sizes(stock)) << kind;
  }
}

TEST_F(HeldSignatureTest, RsaKem) {
  const auto [ours, stock] = Hold("RSA");
  const List mode = {Text("operation", "RSASVE")};
  Bytes sent(EVP_PKEY_get_size(stock.key.get()));
  Bytes secret = sent;
  size_t sizes[] = {sent.size(), secret.size()};
  const PkeyCtxPtr sender(EVP_PKEY_CTX_new_from_pkey(ours.context, ours.key.get(), nullptr));
  ASSERT_EQ(EVP_PKEY_encapsulate_init(sender.get(), mode.data()), 1) << TakeErrors();
  ASSERT_EQ(EVP_PKEY_encapsulate(sender.get(), sent.data(), &sizes[0], secret.data(), &sizes[1]),
            1);
  for (const Party* party : {&ours, &stock}) {
    const PkeyCtxPtr receiver(
        EVP_PKEY_CTX_new_from_pkey(party->context, party->key.get(), nullptr));
    const Observed received = Observe(party->key.get(), [&](uint8_t* output, size_t* length) {
      EVP_PKEY_decapsulate_init(receiver.get(), mode.data());
      return EVP_PKEY_decapsulate(receiver.get(), output, length, sent.data(), sent.size());
    });
    EXPECT_EQ(received, (Observed{1, secret}));
  }
}

TEST_F(HeldSignatureTest, EcdsaTakesAnyDigest) {
  for (const char* curve : {"P_256", "P_521"}) {
    const auto [ours, stock] = Hold(curve);
    for (const size_t size : {0, 1, 20, 32, 33, 66, 67, 128, 129, 5000}) {
      const Bytes digest = RandomBytes(size);
      EXPECT_TRUE(stock.Verifies(size != 0 ? digest : Bytes(1), ours.Sign(digest).output)) << size;
    }
    EXPECT_NE(ours.Sign(message_), ours.Sign(message_));
    EXPECT_EQ(ours.Sign(Bytes(31), {{"digest", "SHA256"}}),
              stock.Sign(Bytes(31), {{"digest", "SHA256"}}));
    EXPECT_EQ(ours.DigestSign(message_, "none such"), stock.DigestSign(message_, "none such"));
    for (const char* name : {"SHA1", "SHA224", "SHA512", "SHA3-256"}) {
      Bytes digest(EVP_MAX_MD_SIZE);
      size_t size = 0;
      EVP_Q_digest(stock.context, name, nullptr, message_.data(), message_.size(), digest.data(),
                   &size);
      digest.resize(size);
      EXPECT_TRUE(stock.Verifies(digest, ours.DigestSign(message_, name).output)) << name;
    }
  }
}

TEST_F(HeldSignatureTest, AContextSignsAgainAfterItIsInitialisedAgain) {
  for (const char* kind : {"P_256", "ED25519"}) {
    const auto [ours, stock] = Hold(kind);
    const MdCtxPtr context(EVP_MD_CTX_new());
    EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, ours.context, nullptr, ours.key.get(),
                          nullptr);
    for (int round = 0; round < 3; ++round) {
      const Bytes message = RandomBytes(50);
      const Observed signature = Observe(ours.key.get(), [&](uint8_t* output, size_t* length) {
        return EVP_DigestSign(context.get(), output, length, message.data(), message.size());
      });
      EXPECT_TRUE(VerifiesWhole(stock, message, signature.output)) << kind << round << signature;
      ASSERT_EQ(EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, nullptr), 1);
    }
  }
}

TEST_F(HeldSignatureTest, EcdsaDerivesItsNonceIfAsked) {
  if (!OpenSslHas(2)) GTEST_SKIP() << "RFC 6979 needs OpenSSL 3.2";
  for (const char* curve : {"P_256", "P_384", "P_521"}) {
    auto [ours, stock] = Hold(curve);
    for (const char* digest : {"SHA1", "SHA256", "SHA512", "SHA3-384"}) {
      const Observed expected = stock.DigestSign(message_, digest, {{"nonce-type", "1"}});
      EXPECT_EQ(expected.status, 1);
      EXPECT_EQ(ours.DigestSign(message_, digest, {{"nonce-type", "1"}}), expected) << digest;
    }
    const Parameters both = {{"nonce-type", "1"}, {"digest", "SHA256"}};
    EXPECT_EQ(ours.Sign(Bytes(32, 7), both), stock.Sign(Bytes(32, 7), both));
    EXPECT_EQ(ours.Sign(Bytes(32), {{"nonce-type", "1"}}).status, 0);
    if (!OpenSslHas(4)) continue;
    for (const Given given : {Given::kDigest, Given::kMessage, Given::kParts}) {
      const List derived = {Number("nonce-type", true)};
      const Observed expected = SignByName(stock, "ECDSA-SHA384", given, Bytes(48, 7), derived);
      EXPECT_EQ(expected.status, 1);
      EXPECT_EQ(SignByName(ours, "ECDSA-SHA384", given, Bytes(48, 7), derived), expected);
    }
    ours.query = "provider=gpussl-held";
    const Observed plain = SignByName(ours, "ECDSA", Given::kDigest, Bytes(48, 7), {});
    EXPECT_TRUE(stock.Verifies(Bytes(48, 7), plain.output)) << plain;
  }
}

// OpenSSL 3.0 ignores these parameters, and so must a reference.
TEST_F(HeldSignatureTest, Ed25519HasEveryInstanceAndContext) {
  const auto [ours, stock] = Hold("ED25519");
  for (const Bytes& context : {Bytes(), RandomBytes(1), RandomBytes(255), RandomBytes(256)}) {
    const OSSL_PARAM bound =
        context.empty() ? OSSL_PARAM_construct_end() : Octets("context-string", context);
    for (const char* instance : {"Ed25519", "Ed25519ctx", "ed25519PH", "Ed448", "none such"}) {
      SCOPED_TRACE(instance + (" with " + std::to_string(context.size())));
      const List params = {Text("instance", instance), bound};
      for (const Bytes& message : {Bytes(), message_, Bytes(100'000, 1)}) {
        EXPECT_EQ(SignWhole(ours, message, params.data()),
                  SignWhole(stock, message, params.data()));
      }
      if (!OpenSslHas(4)) continue;
      for (const Given given : {Given::kDigest, Given::kMessage}) {
        for (const Bytes& input : {Bytes(64, 1), message_}) {
          EXPECT_EQ(SignByName(ours, "ED25519", given, input, params),
                    SignByName(stock, "ED25519", given, input, params));
          if (!std::string_view(instance).ends_with("ctx") && *instance != 'e') continue;
          EXPECT_EQ(SignByName(ours, instance, given, input, {bound}),
                    SignByName(stock, instance, given, input, {bound}));
        }
      }
    }
  }
}

TEST_F(HeldSignatureTest, Ed25519HasALimitUnlessItPrehashes) {
  const auto [ours, stock] = Hold("ED25519");
  Bytes message(kLongestInput, 1);
  EXPECT_EQ(SignWhole(ours, message), SignWhole(stock, message));
  message.push_back(1);
  const MdCtxPtr context(EVP_MD_CTX_new());
  EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, ours.context, nullptr, ours.key.get(),
                        nullptr);
  size_t size = 64;
  EXPECT_EQ(EVP_DigestSign(context.get(), Bytes(64).data(), &size, message.data(), message.size()),
            0);
  EXPECT_PRED_FORMAT2(IsSubstring, "signs at most 16777216", TakeErrors());
  if (!OpenSslHas(4)) return;
  const List prehash = {Text("instance", "Ed25519ph")};
  EXPECT_EQ(SignWhole(ours, message, prehash.data()), SignWhole(stock, message, prehash.data()));
}

TEST_F(HeldSignatureTest, MldsaHasContextsExternalMuAndBothModes) {
  if (!OpenSslHas(5)) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  const auto [ours, stock] = Hold("ML_DSA_65");
  EXPECT_NE(SignWhole(ours, message_), SignWhole(ours, message_));
  const OSSL_PARAM fixed = Number("deterministic", true);
  const Bytes context = RandomBytes(255);
  const Bytes too_long = RandomBytes(256);
  for (const List& params :
       {List{fixed}, List{fixed, Octets("context-string", context)},
        List{fixed, Octets("context-string", too_long)},
        List{fixed, Number("message-encoding", false)}, List{fixed, Number("mu", true)}}) {
    SCOPED_TRACE(params[params.size() - 2].key);
    for (const Bytes& input : {Bytes(), Bytes(64, 1), message_}) {
      Observed seen = SignWhole(ours, input, params.data());
      const Observed expected = SignWhole(stock, input, params.data());
      // OpenSSL 3.5 does not say that a mu has the wrong length.
      if (!OpenSslHas(6) && expected.status != 1) seen.errors = expected.errors;
      EXPECT_EQ(seen, expected);
    }
    for (const Given given : {Given::kMessage, Given::kParts}) {
      if (given == Given::kParts && !OpenSslHas(6)) continue;
      EXPECT_EQ(SignByName(ours, "ML-DSA-65", given, Bytes(64, 1), params),
                SignByName(stock, "ML-DSA-65", given, Bytes(64, 1), params));
    }
  }
  EXPECT_EQ(SignByName(ours, "ML-DSA-44", Given::kMessage, message_, {}),
            SignByName(stock, "ML-DSA-44", Given::kMessage, message_, {}));
  const Bytes entropy(32, 1);
  EXPECT_EQ(SignWhole(ours, message_, List{Octets("test-entropy", entropy)}.data()).status, 0);
}

}  // namespace
}  // namespace gpussl::test
