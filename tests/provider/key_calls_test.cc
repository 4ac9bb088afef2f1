// Every call that takes a key answers as the default provider does, for keys from every source.
#include <gtest/gtest.h>
#include <openssl/core_names.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include "tests/provider/key_sources.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/script.h"

namespace gpussl::test {
namespace {

using ParamsPtr = OsslPtr<OSSL_PARAM, OSSL_PARAM_free>;

constexpr int kSelections[] = {EVP_PKEY_KEY_PARAMETERS, EVP_PKEY_PUBLIC_KEY,
                               EVP_PKEY_KEYPAIR,        OSSL_KEYMGMT_SELECT_PRIVATE_KEY,
                               OSSL_KEYMGMT_SELECT_ALL, 0};

ParamsPtr DataOf(const EVP_PKEY* key, int selection) {
  OSSL_PARAM* params = nullptr;
  EVP_PKEY_todata(key, selection, &params);
  return ParamsPtr(params);
}

PkeyPtr FromData(const Context& context, const EVP_PKEY* like, int selection) {
  const PkeyCtxPtr maker(
      EVP_PKEY_CTX_new_from_name(context.get(), EVP_PKEY_get0_type_name(like), nullptr));
  EVP_PKEY* key = nullptr;
  Require(EVP_PKEY_fromdata_init(maker.get()) == 1 &&
              EVP_PKEY_fromdata(maker.get(), &key, selection, DataOf(like, selection).get()) == 1,
          "importing");
  return PkeyPtr(key);
}

void NoteWriting(Script& script, const std::function<int(BIO*)>& write) {
  const OsslPtr<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
  const int status = write(text.get());
  char* data = nullptr;
  const long size = BIO_get_mem_data(text.get(), &data);
  script.Note(status, reinterpret_cast<uint8_t*>(data), size);
}

void NoteEachForm(Script& script, EVP_PKEY* key) {
  for (const auto print : {EVP_PKEY_print_params, EVP_PKEY_print_public, EVP_PKEY_print_private}) {
    NoteWriting(script, [&](BIO* out) { return print(out, key, 2, nullptr); });
  }
  for (const auto write : {PEM_write_bio_PUBKEY, PEM_write_bio_Parameters, i2d_PUBKEY_bio,
                           i2d_PrivateKey_bio, i2d_PKCS8PrivateKeyInfo_bio, i2d_KeyParams_bio}) {
    NoteWriting(script, [&](BIO* out) { return write(out, key); });
  }
  for (const auto write : {PEM_write_bio_PrivateKey, PEM_write_bio_PrivateKey_traditional}) {
    NoteWriting(script,
                [&](BIO* out) { return write(out, key, nullptr, nullptr, 0, nullptr, nullptr); });
  }
  for (const int selection : kSelections) {
    for (const char* format : {"TEXT", "PEM", "DER"}) {
      const OsslPtr<OSSL_ENCODER_CTX, OSSL_ENCODER_CTX_free> encoder(
          OSSL_ENCODER_CTX_new_for_pkey(key, selection, format, nullptr, nullptr));
      NoteWriting(script, [&](BIO* out) { return OSSL_ENCODER_to_bio(encoder.get(), out); });
    }
    const ParamsPtr data = DataOf(key, selection);
    for (const OSSL_PARAM* each = data.get(); each != nullptr && each->key != nullptr; ++each) {
      script.Note(1, static_cast<const uint8_t*>(each->data), each->data_size);
    }
  }
}

std::vector<Observed> AllCallsOn(const Context& context, EVP_PKEY* key, const EVP_PKEY* twin) {
  Script script(1);
  // Calls that take no context work in the thread's default one.
  OSSL_LIB_CTX* const usual = OSSL_LIB_CTX_set0_default(context.get());
  NoteEachForm(script, key);
  for (const auto ask :
       {EVP_PKEY_get_bits, EVP_PKEY_get_security_bits, EVP_PKEY_get_size, EVP_PKEY_get_id,
        EVP_PKEY_get_base_id, EVP_PKEY_can_sign, EVP_PKEY_missing_parameters}) {
    script.Note(ask(key));
  }
  script.Note(EVP_PKEY_eq(key, twin));
  script.Note(EVP_PKEY_parameters_eq(key, twin));
  for (const auto check : {EVP_PKEY_check, EVP_PKEY_public_check, EVP_PKEY_private_check,
                           EVP_PKEY_param_check, EVP_PKEY_pairwise_check}) {
    script.Note(check(PkeyCtxPtr(EVP_PKEY_CTX_new_from_pkey(context.get(), key, nullptr)).get()));
  }
  char digest[64] = {};
  script.Note(EVP_PKEY_get_default_digest_name(key, digest, sizeof(digest)),
              reinterpret_cast<uint8_t*>(digest), sizeof(digest));
  const PkeyPtr copy(EVP_PKEY_dup(key));
  NoteWriting(script,
              [&](BIO* out) { return EVP_PKEY_print_private(out, copy.get(), 0, nullptr); });
  const PkeyPtr blank(EVP_PKEY_new());
  script.Note(EVP_PKEY_copy_parameters(blank.get(), key));
  const RSA* const legacy = EVP_PKEY_get0_RSA(key);
  NoteWriting(script, [&](BIO* out) { return RSA_print(out, legacy, 0); });

  const OsslPtr<X509_REQ, X509_REQ_free> request(X509_REQ_new_ex(context.get(), nullptr));
  script.Note(X509_REQ_set_pubkey(request.get(), key));
  if (RSA_get0_d(legacy) != nullptr) {
    script.Note(X509_REQ_sign(request.get(), key, EVP_sha256()));
    script.Note(X509_REQ_verify_ex(request.get(), key, context.get(), nullptr));
    script.Note(X509_REQ_check_private_key(request.get(), key));
  }

  // Encapsulation is the default provider's alone, so it takes a copy of the key.
  const PkeyCtxPtr kem(EVP_PKEY_CTX_new_from_pkey(context.get(), key, nullptr));
  size_t sizes[2] = {};
  script.Note(EVP_PKEY_encapsulate_init(kem.get(), nullptr));
  script.Note(EVP_PKEY_CTX_set_kem_op(kem.get(), "RSASVE"));
  script.Note(EVP_PKEY_encapsulate(kem.get(), nullptr, &sizes[0], nullptr, &sizes[1]));
  OSSL_LIB_CTX_set0_default(usual);
  return script.log;
}

class KeyCallsTest : public ProviderFixture {
 protected:
  void Compare(const std::string& source, const PkeyPtr& ours, const PkeyPtr& stock) {
    const std::vector<Observed> expected = AllCallsOn(stock_, stock.get(), stock.get());
    const std::vector<Observed> seen = AllCallsOn(ours_, ours.get(), stock.get());
    ASSERT_EQ(seen.size(), expected.size()) << source;
    for (size_t i = 0; i < seen.size(); ++i)
      EXPECT_EQ(seen[i], expected[i]) << source << ", call " << i;
  }

  void CompareEachSource(const char* type, const Parameters& options) {
    const PkeyPtr generated = Generate(ours_, type, options);
    const PkeyPtr stock = FromData(stock_, generated.get(), EVP_PKEY_KEYPAIR);
    Compare("generated", generated, stock);
    Compare("copied", PkeyPtr(EVP_PKEY_dup(generated.get())), stock);
    Compare("imported", FromData(ours_, stock.get(), EVP_PKEY_KEYPAIR), stock);
    Compare("public", FromData(ours_, stock.get(), EVP_PKEY_PUBLIC_KEY),
            FromData(stock_, stock.get(), EVP_PKEY_PUBLIC_KEY));
    const Bytes file = Encode(stock.get(), "PEM", "PrivateKeyInfo");
    Compare("decoded", Decode(ours_, file), Decode(stock_, file));
    const auto wrapped = [&] {
      PkeyPtr key(EVP_PKEY_new());
      EVP_PKEY_assign(key.get(), EVP_PKEY_get_base_id(stock.get()), EVP_PKEY_get1_RSA(stock.get()));
      return key;
    };
    Compare("legacy", wrapped(), wrapped());
  }
};

TEST_P(KeyCallsTest, Rsa) {
  CompareEachSource("RSA", {{"rsa_keygen_bits", "768"}});
  ExpectCounts({.device = 5});
}

TEST_P(KeyCallsTest, RsaPssWithRestrictions) {
  CompareEachSource("RSA-PSS", {{"rsa_keygen_bits", "768"},
                                {"rsa_pss_keygen_md", "SHA256"},
                                {"rsa_pss_keygen_saltlen", "20"}});
  ExpectCounts({.device = 5});
}

TEST_P(KeyCallsTest, ThreePrimes) {
  CompareEachSource("RSA", {{"rsa_keygen_bits", "1024"}, {"rsa_keygen_primes", "3"}});
  ExpectCounts({.cpu = 5});
}

GPUSSL_ON_EACH_DEVICE(KeyCallsTest);

}  // namespace
}  // namespace gpussl::test
