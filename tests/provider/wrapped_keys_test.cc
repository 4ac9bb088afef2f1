// Ordinary keys of the kinds that gpussl wraps for references are unharmed, whichever provider
// OpenSSL happens to choose for them.
#include <gtest/gtest.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "batching/keys/reference.h"
#include "tests/support/key_kinds.h"

namespace gpussl::test {
namespace {

std::vector<std::string> OrdinaryKinds() {
  std::vector<std::string> kinds = KeyKinds();
  std::erase_if(kinds, [](const std::string& kind) { return kind.starts_with("RSA"); });
  kinds.insert(kinds.end(), {"secp256k1", "ED448"});
  return kinds;
}

std::string ProviderOf(const PkeyPtr& key) {
  return OSSL_PROVIDER_get0_name(EVP_PKEY_get0_provider(key.get()));
}

Observed Derive(const Party& party, const PkeyPtr& peer) {
  return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
    const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(party.context, party.key.get(), nullptr));
    EVP_PKEY_derive_init(context.get());
    EVP_PKEY_derive_set_peer(context.get(), peer.get());
    return EVP_PKEY_derive(context.get(), output, length);
  });
}

// The parameter says whether the configuration activates gpussl before the default provider.
class WrappedKeyTest : public testing::TestWithParam<bool> {
 protected:
  static std::string InOrder() {
    const std::string stock = "default = default_provider\n";
    const std::string ours = "gpussl = gpussl\n";
    std::string text = Configuration({});
    if (GetParam()) text.replace(text.find(stock), stock.size() + ours.size(), ours + stock);
    return text;
  }

  Party StockCopy(const Party& party) const {
    return {stock_,
            Decode(stock_, Encode(party.key.get(), EVP_PKEY_KEYPAIR, "PEM", "PrivateKeyInfo"))};
  }

  const Context stock_ = Context::Stock();
  const Context ours_{InOrder()};
};

TEST_P(WrappedKeyTest, KeysComeToGpusslOnlyIfItIsFirst) {
  for (const char* kind : {"P_256", "ED25519"}) {
    EXPECT_EQ(ProviderOf(NewKey(ours_, kind)), GetParam() ? "gpussl" : "default");
  }
}

TEST_P(WrappedKeyTest, KeysAreMadeWrittenAndUsedAsWithoutGpussl) {
  const Bytes message = RandomBytes(100);
  for (const std::string& kind : OrdinaryKinds()) {
    SCOPED_TRACE(kind);
    const Party made(ours_, NewKey(ours_, kind));
    const Party stock = StockCopy(made);
    const Party loaded(
        ours_, Decode(ours_, Encode(stock.key.get(), EVP_PKEY_KEYPAIR, "DER", "PrivateKeyInfo")));
    const Party copied(ours_, PkeyPtr(EVP_PKEY_dup(made.key.get())));
    for (const Party* ours : {&made, &loaded, &copied}) {
      for (const int selection :
           {EVP_PKEY_KEYPAIR, EVP_PKEY_PUBLIC_KEY, int{OSSL_KEYMGMT_SELECT_KEYPAIR}}) {
        for (const char* form : {"PEM", "TEXT"}) {
          EXPECT_EQ(Encode(ours->key.get(), selection, form, nullptr),
                    Encode(stock.key.get(), selection, form, nullptr));
        }
      }
      EXPECT_EQ(EVP_PKEY_eq(ours->key.get(), loaded.key.get()), 1);
      const PkeyCtxPtr checker(EVP_PKEY_CTX_new_from_pkey(ours->context, ours->key.get(), nullptr));
      EXPECT_EQ(EVP_PKEY_check(checker.get()), 1);
      EXPECT_TRUE(VerifiesWhole(stock, message, SignWhole(*ours, message).output));
      const Bytes signature = SignWhole(stock, message).output;
      EXPECT_TRUE(VerifiesWhole(*ours, message, signature));
      EXPECT_EQ(TakeErrors(), "");
      EXPECT_FALSE(VerifiesWhole(*ours, Bytes(100), signature));
      ERR_clear_error();
    }
  }
}

TEST_P(WrappedKeyTest, KeysAreExchanged) {
  const Party ours(ours_, NewKey(ours_, "P_384"));
  const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_pkey(ours.context, ours.key.get(), nullptr));
  EVP_PKEY* like_ours = nullptr;
  ASSERT_TRUE(EVP_PKEY_keygen_init(maker.get()) == 1 &&
              EVP_PKEY_keygen(maker.get(), &like_ours) == 1);
  const Party peer(ours_, PkeyPtr(like_ours));
  const Observed secret = Derive(StockCopy(peer), StockCopy(ours).key);
  EXPECT_EQ(secret.output.size(), 48U);
  EXPECT_EQ(Derive(ours, peer.key), secret);
}

TEST_P(WrappedKeyTest, TlsHasEveryGroupAndSignature) {
  for (const std::string& kind : KeyKinds()) {
    SCOPED_TRACE(kind);
    const Party ours(ours_, NewKey(ours_, kind));
    const Party stock = StockCopy(ours);
    for (const char* group : {"P-256", "P-521", "X25519"}) {
      EXPECT_EQ(Handshake(ours, stock, ours, {TLS1_3_VERSION, group}), "") << group;
    }
    EXPECT_EQ(Handshake(stock, ours, stock, {TLS1_3_VERSION, "P-384"}), "");
    if (kind.starts_with("ML")) {
      EXPECT_EQ(Handshake(ours, ours, stock, {TLS1_3_VERSION, "SecP256r1MLKEM768"}), "");
    } else {
      EXPECT_EQ(Handshake(ours, ours, stock, {TLS1_2_VERSION, "P-256:P-384:P-521"}), "");
    }
  }
}

// OpenSSL's cache answers a fetch from any provider with what an earlier fetch from one has left.
TEST_P(WrappedKeyTest, TlsWorksAfterAKeyHasComeToGpussl) {
  for (const std::string& kind : KeyKinds()) {
    const Context fresh(InOrder());
    const Party stock(stock_, NewKey(stock_, kind));
    const Party ours(
        fresh, Decode(fresh, Encode(stock.key.get(), EVP_PKEY_KEYPAIR, "DER", "PrivateKeyInfo")));
    EXPECT_EQ(SignWhole(ours, Bytes(10)).status, 1);
    EXPECT_TRUE(Decode(fresh, ReferenceInDer(ReferenceTo("www", stock.key.get()))));
    EXPECT_EQ(Handshake(ours, ours, stock, {TLS1_3_VERSION, "P-256"}), "") << kind;
  }
}

INSTANTIATE_TEST_SUITE_P(Order, WrappedKeyTest, testing::Bool(),
                         [](const auto& row) { return row.param ? "GpusslFirst" : "Usual"; });

}  // namespace
}  // namespace gpussl::test
