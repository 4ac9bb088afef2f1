// Keys from any source reach the device, odd ones take the CPU, and all behave as without gpussl.
#include <openssl/core_names.h>
#include <openssl/pkcs12.h>
#include <openssl/rsa.h>

#include "tests/provider/key_sources.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

class KeysTest : public ProviderFixture {
 protected:
  // Twin is the same key under the default provider alone.
  Party Twin(const Party& party) {
    return {stock_, Decode(stock_, Encode(party.key.get(), "DER", "PrivateKeyInfo"))};
  }

  void ExpectSameSignature(const Party& ours, const Party& stock) {
    const Bytes message = RandomBytes(100);
    const Observed signature = ours.DigestSign(message, "SHA1");
    EXPECT_EQ(signature.status, 1);
    EXPECT_EQ(signature, stock.DigestSign(message, "SHA1"));
  }

  void ExpectCpuOnly(const Party& ours, const Party& stock, const std::string& reason) {
    const uint64_t before = ours_.CpuBecause(reason);
    ExpectSameSignature(ours, stock);
    ExpectCounts({.cpu = 1});
    EXPECT_EQ(ours_.CpuBecause(reason), before + 1) << reason;
  }
  void ExpectCpuOnly(const RawKey& raw, const std::string& reason) {
    ExpectCpuOnly({ours_, raw}, {stock_, raw}, reason);
  }
};

TEST_P(KeysTest, FromPemAndDer) {
  const Party stock(stock_, RawKey::OfSize(768));
  for (const char* format : {"PEM", "DER"}) {
    for (const char* structure : {"PrivateKeyInfo", "type-specific"}) {
      ExpectSameSignature({ours_, Decode(ours_, Encode(stock.key.get(), format, structure))},
                          stock);
    }
  }
  ExpectCounts({.device = 4});
}

TEST_P(KeysTest, FromPkcs12) {
  const Party stock(stock_, RawKey::OfSize(768));
  // PKCS12_parse works in the thread's default context.
  OSSL_LIB_CTX* const usual = OSSL_LIB_CTX_set0_default(ours_.get());
  const OsslPtr<PKCS12, PKCS12_free> bundle(
      PKCS12_create("secret", "key", stock.key.get(), nullptr, nullptr, 0, 0, 1, 1, 0));
  EVP_PKEY* key = nullptr;
  EXPECT_EQ(PKCS12_parse(bundle.get(), "secret", &key, nullptr, nullptr), 1);
  OSSL_LIB_CTX_set0_default(usual);
  ExpectSameSignature({ours_, PkeyPtr(key)}, stock);
  ExpectCounts({.device = 1});
}

TEST_P(KeysTest, GeneratedAndCopied) {
  Party ours(ours_,
             Generate(ours_, "RSA", {{"rsa_keygen_bits", "768"}, {"rsa_keygen_pubexp", "3"}}));
  EXPECT_STREQ(OSSL_PROVIDER_get0_name(EVP_PKEY_get0_provider(ours.key.get())), "gpussl");
  const Party stock = Twin(ours);
  ExpectSameSignature(ours, stock);
  ours.key.reset(EVP_PKEY_dup(ours.key.get()));
  ExpectSameSignature(ours, stock);
  ExpectCounts({.device = 2});
}

TEST_P(KeysTest, RsaPssKeepsItsRestrictions) {
  Party ours(ours_, Generate(ours_, "RSA-PSS",
                             {{"rsa_keygen_bits", "1024"},
                              {"rsa_pss_keygen_md", "SHA256"},
                              {"rsa_pss_keygen_saltlen", "20"}}));
  const Party stock = Twin(ours);
  const Bytes digest = RandomBytes(32);
  const auto check = [&](const Party& party) {
    EXPECT_TRUE(stock.Verifies(digest, party.Sign(digest).output));
    const Observed refused = party.DigestSign(digest, "SHA1");
    EXPECT_NE(refused.status, 1);
    EXPECT_EQ(refused, stock.DigestSign(digest, "SHA1"));
    EXPECT_EQ(party.Sign(digest, {{"saltlen", "4"}}), stock.Sign(digest, {{"saltlen", "4"}}));
    EXPECT_EQ(party.Decrypt(digest), stock.Decrypt(digest));
    EXPECT_EQ(Encode(party.key.get(), "TEXT", nullptr), Encode(stock.key.get(), "TEXT", nullptr));
  };
  check(ours);
  check({ours_, PkeyPtr(EVP_PKEY_dup(ours.key.get()))});
  check({ours_, Decode(ours_, Encode(stock.key.get(), "PEM", "PrivateKeyInfo"))});
  ExpectCounts({.device = 3});
}

TEST_P(KeysTest, UnusualKeysThatTheDeviceTakes) {
  const RawKey keys[] = {RawKey::Generate(300, 477), RawKey::Generate(700, 100, 3),
                         RawKey::Generate(257, 256, 0xffffffff)};
  for (const RawKey& raw : keys) ExpectSameSignature({ours_, raw}, {stock_, raw});
  ExpectCounts({.device = 3});
}

TEST_P(KeysTest, OtherKeysTakeTheCpuWithAReason) {
  ExpectCpuOnly(RawKey::Generate(250, 250), "key_size");
  ExpectCpuOnly(RawKey::Generate(2049, 300), "key_size");
  ExpectCpuOnly(RawKey::Generate(256, 256, (uint64_t{1} << 32) + 1), "key_exponent");

  RawKey bare = RawKey::Generate(256, 256);
  for (const char* name :
       {OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT1,
        OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1}) {
    bare.Drop(name);
  }
  ExpectCpuOnly(bare, "key_primes");
  const Party three(
      ours_, Generate(ours_, "RSA", {{"rsa_keygen_bits", "1024"}, {"rsa_keygen_primes", "3"}}));
  ExpectCpuOnly(three, Twin(three), "key_primes");

  RawKey wrong_prime = RawKey::Generate(256, 256);
  wrong_prime.Set(OSSL_PKEY_PARAM_RSA_FACTOR1, RandomPrime(256, 3));
  ExpectCpuOnly(wrong_prime, "key_invalid");
}

// OpenSSL notices such a key too, and answers from the whole private exponent.
TEST_P(KeysTest, WrongCrtExponentFailsTheCheckAndThenStaysOnTheCpu) {
  RawKey raw = RawKey::Generate(256, 256);
  raw.Set(OSSL_PKEY_PARAM_RSA_EXPONENT1, RandomPrime(200, 3));
  const Party ours(ours_, raw);
  const Party stock(stock_, raw);
  for (int i = 0; i < 3; ++i) ExpectCpuOnly(ours, stock, "failed_check");
  ExpectCpuOnly(ours, stock, "key_invalid");
}

TEST_P(KeysTest, PublicOperationsAndKeyManagementAreTheDefaultProviders) {
  const RawKey& raw = RawKey::OfSize(1024);
  const Party ours(ours_, raw);
  const Party stock(stock_, raw);
  const Bytes digest = RandomBytes(32);
  const Bytes signature = stock.Sign(digest).output;
  EXPECT_TRUE(ours.Verifies(digest, signature));
  EXPECT_FALSE(ours.Verifies(RandomBytes(32), signature));
  EXPECT_EQ(ours.Recover(signature), (Observed{1, digest}));
  EXPECT_EQ(stock.Decrypt(ours.Encrypt(digest).output), (Observed{1, digest}));
  EXPECT_EQ(ours.Encrypt(Bytes(200)), stock.Encrypt(Bytes(200)));

  EXPECT_EQ(EVP_PKEY_eq(ours.key.get(), stock.key.get()), 1);
  EXPECT_EQ(EVP_PKEY_eq(ours.key.get(), RawKey::OfSize(512).Import(ours_.get()).get()), 0);
  EXPECT_EQ(EVP_PKEY_check(
                PkeyCtxPtr(EVP_PKEY_CTX_new_from_pkey(ours_.get(), ours.key.get(), nullptr)).get()),
            1);
  EXPECT_EQ(EVP_PKEY_get_security_bits(ours.key.get()),
            EVP_PKEY_get_security_bits(stock.key.get()));
  EXPECT_EQ(Encode(ours.key.get(), "PEM", "PrivateKeyInfo"),
            Encode(stock.key.get(), "PEM", "PrivateKeyInfo"));
  EXPECT_EQ(RSA_bits(EVP_PKEY_get0_RSA(ours.key.get())), 1024);
  ExpectCounts({});

  const Bytes spki = Encode(ours.key.get(), "DER", "SubjectPublicKeyInfo", EVP_PKEY_PUBLIC_KEY);
  const Party our_public(ours_, Decode(ours_, spki));
  EXPECT_TRUE(our_public.Verifies(digest, signature));
  EXPECT_EQ(our_public.Sign(digest), Party(stock_, Decode(stock_, spki)).Sign(digest));
}

TEST_P(KeysTest, DigestsOfOtherProvidersWork) {
  using ProviderPtr = OsslPtr<OSSL_PROVIDER, OSSL_PROVIDER_unload>;
  const ProviderPtr for_ours(OSSL_PROVIDER_load(ours_.get(), "legacy"));
  const ProviderPtr for_stock(OSSL_PROVIDER_load(stock_.get(), "legacy"));
  if (!for_ours) GTEST_SKIP() << "this OpenSSL has no legacy provider";
  const Party ours(ours_, RawKey::OfSize(768));
  const Party stock(stock_, RawKey::OfSize(768));
  const Bytes message = RandomBytes(10);
  EXPECT_EQ(ours.DigestSign(message, "MD4"), stock.DigestSign(message, "MD4"));
  const Parameters mode = {{"pad-mode", "oaep"}, {"digest", "MD4"}};
  EXPECT_EQ(ours.Decrypt(stock.Encrypt(message, mode).output, mode), (Observed{1, message}));
  ExpectCounts({.device = 2});
}

GPUSSL_ON_EACH_DEVICE(KeysTest);

}  // namespace
}  // namespace gpussl::test
