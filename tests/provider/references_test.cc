// A reference loads wherever its key's file does, and tells all that is public and nothing else.
// None of this needs the daemon.
#include <gtest/gtest.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/rsa.h>
#include <openssl/store.h>

#include "batching/common/system/public_info.h"
#include "batching/keys/reference.h"
#include "batching/schemes/private_key.h"
#include "tests/support/key_holder.h"
#include "tests/support/key_kinds.h"

namespace gpussl::test {
namespace {

using testing::IsSubstring;
using BioPtr = OsslPtr<BIO, BIO_free>;

const std::string kRefusal = "only the gpussl daemon has the key \"www\"";
const std::string kDamaged = "cannot load this key reference: it is damaged";

BioPtr Reading(const std::string& text) {
  return BioPtr(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

std::string Replaced(std::string text, const std::string& part, const std::string& by) {
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; at += by.size()) {
    text.replace(at, part.size(), by);
  }
  return text;
}

std::string PublicHalf(const PkeyPtr& key) {
  return key ? Encode(key.get(), EVP_PKEY_PUBLIC_KEY, "PEM", "SubjectPublicKeyInfo") : TakeErrors();
}

class LoadingTest : public testing::Test {
 protected:
  PkeyPtr FromPem(const std::string& text) const {
    return LoadKeyFile(ours_, files_.Write("key", text));
  }

  // OpenSSL's commands load a key in this way.
  PkeyPtr FromStore(const std::string& bytes) const {
    const OsslPtr<OSSL_STORE_CTX, OSSL_STORE_close> store(
        OSSL_STORE_open_ex(files_.Write("key", bytes).c_str(), ours_.get(), nullptr, nullptr,
                           nullptr, nullptr, nullptr, nullptr));
    OSSL_STORE_expect(store.get(), OSSL_STORE_INFO_PKEY);
    const OsslPtr<OSSL_STORE_INFO, OSSL_STORE_INFO_free> found(OSSL_STORE_load(store.get()));
    return PkeyPtr(found ? OSSL_STORE_INFO_get1_PKEY(found.get()) : nullptr);
  }

  const Context stock_ = Context::Stock();
  const Context ours_ = Context::With({});
  const TemporaryDirectory files_;
};

class ReferenceTest : public LoadingTest, public testing::WithParamInterface<std::string> {
 protected:
  const PkeyPtr key_ = NewKey(stock_, GetParam());
  const Reference reference_ = ReferenceTo("www", key_.get());
  const std::string pem_ = ReferenceInPem(reference_);
  const std::string der_ = ReferenceInDer(reference_);
  const std::string half_ = PublicHalf(key_);
};

TEST_P(ReferenceTest, LoadsWhereverAPkcs8KeyDoes) {
  const char* const type = EVP_PKEY_get0_type_name(key_.get());
  EXPECT_EQ(PublicHalf(FromPem(pem_)), half_);
  for (const auto& [form, bytes] : {std::pair("PEM", pem_), std::pair("DER", der_)}) {
    EXPECT_EQ(PublicHalf(FromStore(bytes)), half_);
    EXPECT_EQ(PublicHalf(Decode(ours_, bytes)), half_);
    EXPECT_EQ(PublicHalf(Decode(ours_, bytes, form, "PrivateKeyInfo", type)), half_);
    EXPECT_EQ(TakeErrors(), "");
    EXPECT_FALSE(Decode(ours_, bytes, form, nullptr, GetParam() == "RSA" ? "RSA-PSS" : "RSA"));
    EXPECT_FALSE(Decode(stock_, bytes));
    ERR_clear_error();
  }

  const OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
      PEM_read_bio_PKCS8_PRIV_KEY_INFO(Reading(pem_).get(), nullptr, nullptr, nullptr));
  ASSERT_TRUE(info);
  EXPECT_EQ(PublicHalf(PkeyPtr(EVP_PKCS82PKEY_ex(info.get(), ours_.get(), nullptr))), half_);

  const std::string two = der_ + der_;
  const auto* const start = reinterpret_cast<const uint8_t*>(two.data());
  const uint8_t* at = start;
  const PkeyPtr first(d2i_AutoPrivateKey_ex(nullptr, &at, std::ssize(two), ours_.get(), nullptr));
  EXPECT_EQ(PublicHalf(first), half_);
  EXPECT_EQ(at - start, std::ssize(der_));
}

TEST_P(ReferenceTest, LoadsAsPeopleSaveIt) {
  EXPECT_TRUE(pem_.starts_with("# This is no key and no backup."));
  const std::string other = Replaced(half_, "PUBLIC KEY", "CERTIFICATE");
  const std::string bare = pem_.substr(kReferenceNotice.size());
  for (const std::string& saved :
       {"\xef\xbb\xbf" + Replaced(pem_, "\n", "\r\n"), "\xef\xbb\xbf" + bare,
        "a note\n\n" + pem_ + "another\n", "  " + Replaced(pem_, "\n", " \n\t"),
        pem_.substr(0, pem_.size() - 1), other + other + pem_ + other}) {
    EXPECT_EQ(PublicHalf(FromPem(saved)), half_) << saved;
    EXPECT_EQ(FindReference(saved), reference_) << saved;
    EXPECT_EQ(TakeErrors(), "");
  }
  EXPECT_EQ(FindReference(der_), reference_);
  EXPECT_FALSE(FindReference(other + Encode(key_.get(), EVP_PKEY_KEYPAIR, "PEM", nullptr)));
}

TEST_P(ReferenceTest, DamageIsNamed) {
  const size_t last_line = pem_.rfind("-----END");
  for (const std::string& damaged :
       {pem_.substr(0, last_line), std::string(pem_).erase(last_line - 24, 4),
        std::string(pem_).replace(last_line - 8, 1, "!")}) {
    EXPECT_PRED_FORMAT2(IsSubstring, kDamaged, PublicHalf(FromPem(damaged))) << damaged;
    EXPECT_PRED_FORMAT2(IsSubstring, kDamaged, PublicHalf(FromStore(damaged))) << damaged;
    EXPECT_THROW(std::ignore = FindReference(damaged), std::invalid_argument);
  }
  EXPECT_PRED_FORMAT2(IsSubstring, kDamaged,
                      PublicHalf(Decode(ours_, der_.substr(0, der_.size() - 1))));
  const std::string later = Replaced(der_, "reference\x02\x01\x02", "reference\x02\x01\x03");
  EXPECT_PRED_FORMAT2(IsSubstring, "its version is 3", PublicHalf(Decode(ours_, later)));
}

TEST_P(ReferenceTest, PublicFactsAreThoseOfTheKey) {
  const PkeyPtr held = FromPem(pem_);
  ASSERT_TRUE(held);
  for (const auto fact : {EVP_PKEY_get_id, EVP_PKEY_get_base_id, EVP_PKEY_get_bits,
                          EVP_PKEY_get_security_bits, EVP_PKEY_get_size}) {
    EXPECT_EQ(fact(held.get()), fact(key_.get()));
  }
  EXPECT_EQ(Encode(held.get(), EVP_PKEY_PUBLIC_KEY, "TEXT", nullptr),
            Encode(key_.get(), EVP_PKEY_PUBLIC_KEY, "TEXT", nullptr));
  EXPECT_EQ(EVP_PKEY_eq(held.get(), key_.get()), 1);
  EXPECT_EQ(EVP_PKEY_eq(key_.get(), held.get()), 1);
  EXPECT_EQ(EVP_PKEY_eq(held.get(), PkeyPtr(EVP_PKEY_dup(held.get())).get()), 1);
  EXPECT_EQ(EVP_PKEY_eq(held.get(), NewKey(ours_, GetParam()).get()), 0);
  EXPECT_EQ(reference_.tag().fingerprint, FingerprintOf(OpenPrivateKey(key_.get())->PublicInfo()));

  const Bytes message = RandomBytes(40);
  const Bytes signature = SignWhole({stock_, PkeyPtr(EVP_PKEY_dup(key_.get()))}, message).output;
  const Party verifier(ours_, FromPem(pem_));
  EXPECT_TRUE(VerifiesWhole(verifier, message, signature));
  EXPECT_EQ(TakeErrors(), "");
  EXPECT_FALSE(VerifiesWhole(verifier, RandomBytes(40), signature));
  ERR_clear_error();
}

TEST_P(ReferenceTest, APrivateExportFailsAndWritesNothing) {
  const PkeyPtr loaded = FromPem(pem_);
  const PkeyPtr held(EVP_PKEY_dup(loaded.get()));
  for (const char* form : {"PEM", "DER", "TEXT"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, kRefusal, Encode(held.get(), EVP_PKEY_KEYPAIR, form, nullptr));
  }
  OSSL_PARAM* numbers = nullptr;
  EXPECT_NE(EVP_PKEY_todata(held.get(), EVP_PKEY_KEYPAIR, &numbers), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, kRefusal, TakeErrors());

  const BioPtr out(BIO_new(BIO_s_mem()));
  EXPECT_NE(PEM_write_bio_PrivateKey_traditional(out.get(), held.get(), nullptr, nullptr, 0,
                                                 nullptr, nullptr),
            1);
  EXPECT_NE(i2d_PrivateKey_bio(out.get(), held.get()), 1);
  EXPECT_LE(i2b_PrivateKey_bio(out.get(), held.get()), 0);
  EXPECT_EQ(BIO_pending(out.get()), 0);
  EXPECT_EQ(EVP_PKEY2PKCS8(held.get()), nullptr);
  Bytes raw(8192);
  size_t size = raw.size();
  EXPECT_NE(EVP_PKEY_get_raw_private_key(held.get(), raw.data(), &size), 1);
  for (const char* name : {OSSL_PKEY_PARAM_RSA_D, OSSL_PKEY_PARAM_PRIV_KEY}) {
    BIGNUM* number = nullptr;
    EXPECT_NE(EVP_PKEY_get_bn_param(held.get(), name, &number), 1);
  }
  ERR_clear_error();
}

// ReadAsKey returns all that a program could notice.
std::string ReadAsKey(const Context& context, const std::string& text) {
  const BioPtr file = Reading(text);
  const auto wrong_passphrase = [](char* to, int, int, void*) { return *to = 'x', 1; };
  const PkeyPtr key(PEM_read_bio_PrivateKey_ex(file.get(), nullptr, wrong_passphrase, nullptr,
                                               context.get(), nullptr));
  std::string seen = (key ? "loaded " : "failed ") + std::to_string(BIO_pending(file.get()));
  while (const auto error = ERR_get_error()) seen += " " + std::to_string(error);
  return seen;
}

TEST_P(ReferenceTest, OtherFilesLoadAndFailAsWithoutGpussl) {
  const std::string pem = Encode(key_.get(), EVP_PKEY_KEYPAIR, "PEM", "PrivateKeyInfo");
  const std::string unknown = Replaced(pem, "PRIVATE KEY", "SOMETHING");
  const std::string half = pem.substr(0, pem.size() / 2);
  for (const std::string& text :
       {pem + pem, unknown + pem + unknown, unknown, half + pem, half,
        std::string(pem).erase(40, 8), Replaced(pem, "PRIVATE", "ENCRYPTED PRIVATE"),
        " " + Replaced(pem, "\n", "\n ") + "\n" + pem,
        Encode(key_.get(), EVP_PKEY_KEYPAIR, "DER", nullptr), std::string(1000, 'a') + "\n" + pem,
        std::string("\0\n", 2) + pem, std::string("\n")}) {
    EXPECT_EQ(ReadAsKey(ours_, text), ReadAsKey(stock_, text)) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, ReferenceTest, testing::ValuesIn(KeyKinds()),
                         [](const auto& row) { return row.param; });

const std::string kNoLegacyUse = "legacy API cannot reach it";

TEST_F(LoadingTest, ALegacyRsaIsThePublicHalf) {
  for (const char* kind : {"RSA", "RSA_PSS"}) {
    const PkeyPtr key = NewKey(stock_, kind);
    const PkeyPtr held = FromPem(ReferenceInPem(ReferenceTo("www", key.get())));
    auto* const legacy = const_cast<RSA*>(EVP_PKEY_get0_RSA(held.get()));
    ASSERT_NE(legacy, nullptr);
    EXPECT_EQ(BN_cmp(RSA_get0_n(legacy), RSA_get0_n(EVP_PKEY_get0_RSA(key.get()))), 0);
    EXPECT_EQ(TakeErrors(), "");
    EXPECT_GT(BN_num_bits(RSA_get0_d(legacy)), OPENSSL_RSA_MAX_MODULUS_BITS);
    EXPECT_LE(i2d_RSAPrivateKey(legacy, nullptr), 0);
    Bytes block(RSA_size(legacy));
    unsigned size = 0;
    EXPECT_EQ(RSA_sign(NID_sha256, Bytes(32).data(), 32, block.data(), &size, legacy), 0);
    EXPECT_PRED_FORMAT2(IsSubstring, kNoLegacyUse, TakeErrors());
  }
}

TEST_F(LoadingTest, ALegacyEcKeyIsThePublicHalf) {
  const PkeyPtr key = NewKey(stock_, "P_256");
  const PkeyPtr held = FromPem(ReferenceInPem(ReferenceTo("www", key.get())));
  auto* const legacy = const_cast<EC_KEY*>(EVP_PKEY_get0_EC_KEY(held.get()));
  ASSERT_NE(legacy, nullptr);
  const EC_POINT* const point = EC_KEY_get0_public_key(EVP_PKEY_get0_EC_KEY(key.get()));
  EXPECT_EQ(EC_POINT_cmp(EC_KEY_get0_group(legacy), EC_KEY_get0_public_key(legacy), point, nullptr),
            0);
  EXPECT_EQ(TakeErrors(), "");
  EXPECT_LE(i2d_ECPrivateKey(legacy, nullptr), 0);
  EXPECT_EQ(ECDSA_do_sign(Bytes(32).data(), 32, legacy), nullptr);
  EXPECT_PRED_FORMAT2(IsSubstring, kNoLegacyUse, TakeErrors());
  EXPECT_LE(ECDH_compute_key(Bytes(32).data(), 32, point, legacy, nullptr), 0);
  EXPECT_PRED_FORMAT2(IsSubstring, kNoLegacyUse, TakeErrors());
}

TEST_F(LoadingTest, AKeyHasOneReferenceHoweverItWasSaved) {
  const PkeyPtr key = NewKey(stock_, "P_521");
  const Reference usual = ReferenceTo("www", key.get());
  EVP_PKEY_set_utf8_string_param(key.get(), OSSL_PKEY_PARAM_EC_ENCODING, "explicit");
  EVP_PKEY_set_utf8_string_param(key.get(), OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                 "compressed");
  const PkeyPtr saved = Decode(stock_, Encode(key.get(), EVP_PKEY_KEYPAIR, "PEM", nullptr));
  EXPECT_NE(PublicInfoOf(saved.get()), usual.public_info);
  EXPECT_EQ(ReferenceTo("www", saved.get()), usual);
}

TEST_F(LoadingTest, AKeyThatCannotBeUsedHereIsToldWhy) {
  const auto why = [this](const Reference& reference) {
    const std::string pem = ReferenceInPem(reference);
    EXPECT_EQ(FindReference(pem), reference);
    const std::string errors = PublicHalf(FromStore(pem));
    const size_t cause = std::min(errors.find("gpussl cannot load"), errors.size());
    const std::string line = errors.substr(cause, errors.find('\n', cause) - cause);
    EXPECT_PRED_FORMAT2(IsSubstring, line, PublicHalf(FromPem(pem)));
    EXPECT_PRED_FORMAT2(
        IsSubstring, line,
        PublicHalf(Decode(ours_, ReferenceInDer(reference), "DER", "PrivateKeyInfo")));
    return line;
  };
  EXPECT_PRED_FORMAT2(IsSubstring, "its curve is secp256k1",
                      why(ReferenceTo("www", NewKey(stock_, "secp256k1").get())));
  if (OpenSSL_version_num() >= 0x30500000) return;
  const std::string mldsa44 = "\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x03\x11";
  EXPECT_PRED_FORMAT2(IsSubstring, "ML-DSA-44 needs OpenSSL 3.5",
                      why({"www", JoinPublicInfo({mldsa44, std::string(1312, 'k')})}));
}

// The samples of version 1 and their fingerprints are from gpussl 0.2.0.
TEST_F(LoadingTest, EveryVersionStillLoads) {
  const struct {
    const char* text;
    const char* fingerprint;
    const char* facts;
  } samples[] = {
      {R"(
-----BEGIN GPUSSL KEY REFERENCE-----
MFoCAQEMAXIMA1JTQQJBAMkIdvGJVnbSzqsR2QHlD486v6xZsKgUeqM7U105rKVi
aqt4M3sYCW2NG+qyh0PEEDIQu3HK1jXbuj44V221tC8CAwEAAQIBAgICAQA=
-----END GPUSSL KEY REFERENCE-----
)",
       "807f756f4607ec64abc592b3d82c87e414cc7236c18ef20756777dc2ae782778", "(512 bit)"},
      {R"(
-----BEGIN GPUSSL KEY REFERENCE-----
MF4CAQEMAXAMB1JTQS1QU1MCQQCmcjGEbhhznKanDm1HnLRgMsNrRuluo6D/DVTl
AweZ/5h8UEj06xuKSK5jXwI20hWosDDQc5aiQxDnhu12fzv1AgMBAAECAQICAgEA
-----END GPUSSL KEY REFERENCE-----
)",
       "73aae6d8128d718ab84c0e8e926e8762102d7e84b77d3e64d25cf00eab03344c",
       "No PSS parameter restrictions"},
      {R"(
-----BEGIN GPUSSL KEY REFERENCE-----
MIGVAgEBDAFxDAdSU0EtUFNTAmEA8VCzP5J6xhqi8mFWAcl+gjmWrAQ4MQwuE0mI
cnFQKlD5yR1khaLbFazGk2f1lKpnu2cszEQNU8YcltXZJ00sFcOnK1ISHm/sDEDL
oLb9lEWounARysOfcsggSInILBb5AgMBAAECAQICAgGADAhTSEEyLTM4NAwIU0hB
Mi0yNTYCASE=
-----END GPUSSL KEY REFERENCE-----
)",
       "b2a326f0f9e57c9fba7de3878b525b36590d107cc9b53ddcefb5afc44075bf35",
       "SHA2-384\n  Mask Algorithm: MGF1 with SHA2-256\n  Minimum Salt Length: 33"},
      {R"(
# This is no key and no backup. It only names a key that the gpussl daemon holds.
-----BEGIN PRIVATE KEY-----
MF0CAQAwBQYDK2VwBFEwTwwUZ3B1c3NsIGtleSByZWZlcmVuY2UCAQIwNAwGc2Ft
cGxlMCowBQYDK2VwAyEAGjtEs/imhH/7cklEZIytlsC6KH76uf+1+wcstAJwRgc=
-----END PRIVATE KEY-----
)",
       "ee0eb961a9eddde5023f825ef0c663c7626a132a16f13c9d6fb16def58fddf72", "ED25519 Public-Key"},
  };
  for (const auto& [text, fingerprint, facts] : samples) {
    EXPECT_EQ(InHex(FindReference(text).value().tag().fingerprint), fingerprint);
    for (const PkeyPtr& key : {FromPem(text), FromStore(text)}) {
      ASSERT_TRUE(key) << TakeErrors();
      EXPECT_PRED_FORMAT2(IsSubstring, facts,
                          Encode(key.get(), EVP_PKEY_PUBLIC_KEY, "TEXT", nullptr));
    }
  }
}

}  // namespace
}  // namespace gpussl::test
