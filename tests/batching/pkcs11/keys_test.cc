// The token's objects and each mechanism, judged by OpenSSL's default provider.
#include <openssl/core_names.h>

#include "batching/common/system/public_info.h"
#include "batching/schemes/ecdsa/ecdsa.h"
#include "tests/batching/pkcs11/token_fixture.h"
#include "tests/support/each_device.h"
#include "tests/support/raw_client.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

struct Digest {
  const char* name;
  CK_MECHANISM_TYPE hash, mask, pkcs1, pss, ecdsa;

  [[nodiscard]] Bytes Of(const Bytes& message) const {
    Bytes digest(EVP_MAX_MD_SIZE);
    size_t size = 0;
    EVP_Q_digest(nullptr, name, nullptr, message.data(), message.size(), digest.data(), &size);
    digest.resize(size);
    return digest;
  }
};

const Digest kDigests[] = {
    {"SHA1", CKM_SHA_1, CKG_MGF1_SHA1, CKM_SHA1_RSA_PKCS, CKM_SHA1_RSA_PKCS_PSS, CKM_ECDSA_SHA1},
    {"SHA224", CKM_SHA224, CKG_MGF1_SHA224, CKM_SHA224_RSA_PKCS, CKM_SHA224_RSA_PKCS_PSS,
     CKM_ECDSA_SHA224},
    {"SHA256", CKM_SHA256, CKG_MGF1_SHA256, CKM_SHA256_RSA_PKCS, CKM_SHA256_RSA_PKCS_PSS,
     CKM_ECDSA_SHA256},
    {"SHA384", CKM_SHA384, CKG_MGF1_SHA384, CKM_SHA384_RSA_PKCS, CKM_SHA384_RSA_PKCS_PSS,
     CKM_ECDSA_SHA384},
    {"SHA512", CKM_SHA512, CKG_MGF1_SHA512, CKM_SHA512_RSA_PKCS, CKM_SHA512_RSA_PKCS_PSS,
     CKM_ECDSA_SHA512}};
const Digest& kSha256 = kDigests[2];

// The module keeps a short message's parts, and hashes a long one's as they come.
constexpr size_t kLengths[] = {0, 1500, 9000};

Bytes BytesOf(const std::string& text) { return {text.begin(), text.end()}; }

Bytes InDer(const Result& raw) {
  Bytes der(LongestEcdsaDer(raw.output.size()));
  der.resize(EcdsaToDer(raw.output, der));
  return der;
}

class Pkcs11KeysTest : public testing::Test, public TokenFixture {};

TEST_F(Pkcs11KeysTest, DigestsAreOpenSsls) {
  Start();
  for (const Digest& digest : kDigests) {
    for (const size_t length : kLengths) {
      const Bytes message = RandomBytes(length);
      EXPECT_EQ(HashWhole({digest.hash}, message).output, digest.Of(message));
      EXPECT_EQ(HashInParts({digest.hash}, message).output, digest.Of(message));
    }
  }
  int parameter = 0;
  EXPECT_EQ(HashWhole(With(CKM_SHA256, parameter), {}).code, CKR_MECHANISM_PARAM_INVALID);
  EXPECT_EQ(HashWhole({CKM_SHA256_RSA_PKCS}, {}).code, CKR_MECHANISM_INVALID);
}

TEST_F(Pkcs11KeysTest, RsaSignaturesAreOpenSsls) {
  const Party& copy = Hold("rsa", "RSA");
  Start();
  const CK_OBJECT_HANDLE key = Find("rsa");
  for (const Digest& digest : kDigests) {
    const Digest& mask = digest.hash == CKM_SHA384 ? kDigests[0] : digest;
    CK_RSA_PKCS_PSS_PARAMS pss = {digest.hash, mask.mask, 17};
    const Parameters as_pss = {{"pad-mode", "pss"},
                               {"digest", digest.name},
                               {"mgf1-digest", mask.name},
                               {"saltlen", "17"}};
    for (const size_t length : kLengths) {
      SCOPED_TRACE(digest.name + (" of " + std::to_string(length)));
      const Bytes message = RandomBytes(length);
      const Result expected = {CKR_OK, copy.DigestSign(message, digest.name).output};
      EXPECT_EQ(Sign(key, {digest.pkcs1}, message), expected);
      EXPECT_EQ(SignInParts(key, {digest.pkcs1}, message), expected);
      for (const Result& each : {Sign(key, With(digest.pss, pss), message),
                                 SignInParts(key, With(digest.pss, pss), message),
                                 Sign(key, With(CKM_RSA_PKCS_PSS, pss), digest.Of(message))}) {
        EXPECT_TRUE(copy.Verifies(digest.Of(message), each.output, as_pss)) << each;
      }
    }
  }
  const Bytes longest = RandomBytes(245);
  EXPECT_EQ(Sign(key, {CKM_RSA_PKCS}, longest).output, copy.Sign(longest).output);
  EXPECT_EQ(Sign(key, {CKM_RSA_PKCS}, RandomBytes(246)).code, CKR_DATA_LEN_RANGE);
  Bytes block(256);
  block.back() = 7;
  EXPECT_EQ(Sign(key, {CKM_RSA_X_509}, {7}).output, RawKey::OfSize(2048).RaiseToD(block));
  EXPECT_EQ(Sign(key, {CKM_RSA_X_509}, Bytes(256, 0xff)).code, CKR_DATA_INVALID);
}

TEST_F(Pkcs11KeysTest, RsaDecryptsWhatOpenSslEncryptsAndTheReverse) {
  const Party& copy = Hold("rsa", "RSA");
  Start();
  const CK_OBJECT_HANDLE key = Find("rsa"), half = Find("rsa", CKO_PUBLIC_KEY);
  const auto expect_both_ways = [&](CK_MECHANISM mechanism, const Parameters& as, size_t length) {
    const Bytes message = RandomBytes(length);
    EXPECT_EQ(Decrypt(key, mechanism, copy.Encrypt(message, as).output), Result(CKR_OK, message));
    EXPECT_EQ(copy.Decrypt(Encrypt(half, mechanism, message).output, as).output, message);
  };
  expect_both_ways({CKM_RSA_PKCS}, {}, 245);
  EXPECT_EQ(Encrypt(half, {CKM_RSA_PKCS}, Bytes(246)).code, CKR_DATA_LEN_RANGE);
  EXPECT_EQ(Decrypt(key, {CKM_RSA_PKCS}, Encrypt(half, {CKM_RSA_PKCS}, {}).output), Result());
  for (const Digest& digest : kDigests) {
    CK_RSA_PKCS_OAEP_PARAMS oaep = {digest.hash, digest.mask};
    Parameters as = {{"pad-mode", "oaep"}, {"digest", digest.name}};
    const CK_MECHANISM mechanism = With(CKM_RSA_PKCS_OAEP, oaep);
    expect_both_ways(mechanism, as, 254 - 2 * digest.Of({}).size());
    const Bytes unlabelled = copy.Encrypt({1}, as).output;
    EXPECT_EQ(Decrypt(key, mechanism, Bytes(256, 1)).code, CKR_ENCRYPTED_DATA_INVALID);

    char label[] = "AB";
    oaep = {digest.hash, digest.mask, CKZ_DATA_SPECIFIED, label, 2};
    as.emplace_back("oaep-label", label);
    expect_both_ways(mechanism, as, 5);
    EXPECT_EQ(Decrypt(key, mechanism, unlabelled).code, CKR_ENCRYPTED_DATA_INVALID);
    oaep = {digest.hash, CKG_MGF1_SHA1};
    as.back() = {"mgf1-digest", "SHA1"};
    expect_both_ways(mechanism, as, 5);
  }
  const Bytes block = RawKey::OfSize(2048).RandomInput();
  EXPECT_EQ(Decrypt(key, {CKM_RSA_X_509}, Encrypt(half, {CKM_RSA_X_509}, block).output).output,
            block);
  EXPECT_EQ(Decrypt(key, {CKM_RSA_PKCS}, Bytes(257)).code, CKR_ENCRYPTED_DATA_LEN_RANGE);
  EXPECT_EQ(Decrypt(key, {CKM_RSA_PKCS}, Bytes(256, 0xff)).code, CKR_ENCRYPTED_DATA_INVALID);
  // Bad PKCS#1 v1.5 padding must look like any message.
  const Result stand_in = Decrypt(key, {CKM_RSA_PKCS}, Bytes(256, 1));
  EXPECT_EQ(stand_in.code, CKR_OK);
  EXPECT_EQ(Decrypt(key, {CKM_RSA_PKCS}, Bytes(256, 1)), stand_in);
}

TEST_F(Pkcs11KeysTest, AKeyDoesOnlyWhatItsTermsAndItsKindAllow) {
  const Party& copy = Hold("open", "RSA");
  Hold("closed", "RSA", {"--sign-only"});
  const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_name(stock_.get(), "RSA-PSS", nullptr));
  EVP_PKEY* made = nullptr;
  ASSERT_TRUE(EVP_PKEY_keygen_init(maker.get()) == 1 &&
              EVP_PKEY_CTX_set_rsa_keygen_bits(maker.get(), 1024) == 1 &&
              EVP_PKEY_CTX_set_rsa_pss_keygen_md_name(maker.get(), "SHA256", nullptr) == 1 &&
              EVP_PKEY_generate(maker.get(), &made) == 1);
  const Party& restricted = Hold("pss", PkeyPtr(made));
  Start();

  const CK_OBJECT_HANDLE open = Find("open"), closed = Find("closed"), pss = Find("pss");
  const Bytes ciphertext = copy.Encrypt({1}).output;
  EXPECT_EQ(ReadNumber(open, CKA_DECRYPT), 1U);
  EXPECT_EQ(ReadNumber(closed, CKA_DECRYPT) + ReadNumber(pss, CKA_DECRYPT), 0U);
  EXPECT_NE(Read(open, CKA_ID), Read(closed, CKA_ID));
  EXPECT_EQ(Decrypt(closed, {CKM_RSA_PKCS}, ciphertext).code, CKR_KEY_FUNCTION_NOT_PERMITTED);
  EXPECT_EQ(Sign(closed, {CKM_RSA_X_509}, ciphertext).code, CKR_FUNCTION_REJECTED);
  EXPECT_EQ(Sign(closed, {CKM_SHA256_RSA_PKCS}, {1}).output, copy.DigestSign({1}, "SHA256").output);
  // The daemon has the last word, whatever the module has last seen.
  Hold("open", "RSA", {"--sign-only"});
  EXPECT_EQ(Decrypt(open, {CKM_RSA_PKCS}, ciphertext).code, CKR_KEY_FUNCTION_NOT_PERMITTED);

  EXPECT_EQ(Read(pss, CKA_ALLOWED_MECHANISMS).output.size(), 2 * sizeof(CK_ULONG));
  EXPECT_EQ(Sign(pss, {CKM_SHA256_RSA_PKCS}, {1}).code, CKR_MECHANISM_INVALID);
  CK_RSA_PKCS_PSS_PARAMS given = {CKM_SHA256, CKG_MGF1_SHA1, 20};
  const CK_MECHANISM mechanism = With(CKM_SHA256_RSA_PKCS_PSS, given);
  EXPECT_TRUE(restricted.Verifies(kSha256.Of({1}), Sign(pss, mechanism, {1}).output));
  given.mgf = CKG_MGF1_SHA256;
  EXPECT_EQ(Sign(pss, mechanism, {1}).code, CKR_MECHANISM_PARAM_INVALID);
}

TEST_F(Pkcs11KeysTest, EcdsaSignaturesVerify) {
  for (const char* kind : {"P_256", "P_384", "P_521"}) Hold(kind, kind);
  Start();
  for (const auto& [name, copy] : copies_) {
    const CK_OBJECT_HANDLE key = Find(name);
    for (const Digest& digest : kDigests) {
      const Bytes message = RandomBytes(kLengths[(&digest - kDigests) % 3]);
      for (const Result& each :
           {Sign(key, {digest.ecdsa}, message), SignInParts(key, {digest.ecdsa}, message),
            Sign(key, {CKM_ECDSA}, digest.Of(message))}) {
        ASSERT_EQ(each.output.size(), 2U * ((EVP_PKEY_get_bits(copy.key.get()) + 7) / 8)) << each;
        EXPECT_TRUE(copy.Verifies(digest.Of(message), InDer(each))) << name << digest.name;
      }
    }
    EXPECT_EQ(Sign(key, {CKM_ECDSA}, Bytes(65)).code, CKR_DATA_LEN_RANGE);
  }
}

TEST_F(Pkcs11KeysTest, EddsaSignaturesAreOpenSsls) {
  const Party& copy = Hold("ed", "ED25519");
  Start();
  const CK_OBJECT_HANDLE key = Find("ed");
  struct {
    CK_BBOOL is_prehashed;
    CK_ULONG length;
    const char* context;
  } given = {};
  for (const size_t length : {0, 9000, 100'000}) {
    const Bytes message = RandomBytes(length);
    const Result expected = {CKR_OK, SignWhole(copy, message).output};
    EXPECT_EQ(Sign(key, {CKM_EDDSA}, message), expected);
    EXPECT_EQ(SignInParts(key, With(CKM_EDDSA, given), message), expected);
  }
  const Bytes too_long((16 << 20) + 1);
  EXPECT_EQ(Sign(key, {CKM_EDDSA}, too_long).code, CKR_DATA_LEN_RANGE);
  EXPECT_EQ(SignInParts(key, {CKM_EDDSA}, too_long, 8 << 20).code, CKR_DATA_LEN_RANGE);

  for (std::string instance : {"Ed25519ctx", "Ed25519ph"}) {
    char context[] = "ours";
    given = {static_cast<CK_BBOOL>(instance == "Ed25519ph"), 4, context};
    const OSSL_PARAM as[] = {OSSL_PARAM_construct_utf8_string("instance", instance.data(), 0),
                             OSSL_PARAM_construct_octet_string("context-string", context, 4),
                             OSSL_PARAM_END};
    const Result expected = OpenSSL_version_num() < 0x30200000
                                ? Result{CKR_MECHANISM_PARAM_INVALID}
                                : Result{CKR_OK, SignWhole(copy, {1, 2}, as).output};
    EXPECT_EQ(Sign(key, With(CKM_EDDSA, given), {1, 2}), expected);
    EXPECT_EQ(SignInParts(key, With(CKM_EDDSA, given), {1, 2}, 1), expected);
  }
}

TEST_F(Pkcs11KeysTest, MldsaSignaturesAreOpenSsls) {
  if (OpenSSL_version_num() < 0x30500000) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  for (const char* kind : {"ML_DSA_44", "ML_DSA_65", "ML_DSA_87"}) Hold(kind, kind);
  Start();
  CK_ULONG set = 0;
  for (const auto& [name, copy] : copies_) {
    const CK_OBJECT_HANDLE key = Find(name);
    EXPECT_EQ(ReadNumber(key, CKA_KEY_TYPE), 0x4aU);
    EXPECT_EQ(ReadNumber(key, /*CKA_PARAMETER_SET*/ 0x61d), ++set);
    EXPECT_EQ(Read(Find(name, CKO_PUBLIC_KEY), CKA_VALUE).output,
              BytesOf(SplitPublicInfo(PublicInfoOf(copy.key.get())).key));
    for (const size_t length : kLengths) {
      const Bytes message = RandomBytes(length);
      const Result hedged = Sign(key, {kMlDsa}, message);
      EXPECT_TRUE(VerifiesWhole(copy, message, hedged.output));
      EXPECT_TRUE(VerifiesWhole(copy, message, SignInParts(key, {kMlDsa}, message).output));
      EXPECT_NE(Sign(key, {kMlDsa}, message), hedged);

      char context[] = "ours";
      int yes = 1;
      struct {
        CK_ULONG hedging;
        const char* context;
        CK_ULONG length;
      } given = {/*CKH_DETERMINISTIC_REQUIRED*/ 2, context, length == 0 ? 0U : 4U};
      const OSSL_PARAM as[] = {
          OSSL_PARAM_construct_int("deterministic", &yes),
          OSSL_PARAM_construct_octet_string("context-string", context, given.length),
          OSSL_PARAM_END};
      const Result expected = {CKR_OK, SignWhole(copy, message, as).output};
      EXPECT_EQ(Sign(key, With(kMlDsa, given), message), expected);
      EXPECT_EQ(SignInParts(key, With(kMlDsa, given), message), expected);
    }
  }
}

TEST_F(Pkcs11KeysTest, AKeyHasItsPublicHalfAndNoSecret) {
  for (const char* kind : {"RSA", "P_256", "ED25519"}) Hold(kind, kind);
  Start();
  EXPECT_EQ(module_.Search(session_, {}).size(), 6U);
  for (const auto& [name, copy] : copies_) {
    const CK_OBJECT_HANDLE key = Find(name), half = Find(name, CKO_PUBLIC_KEY);
    EXPECT_EQ(Read(half, CKA_PUBLIC_KEY_INFO).output, BytesOf(PublicInfoOf(copy.key.get())));
    EXPECT_EQ(Read(key, CKA_ID).output.size(), 20U);
    EXPECT_EQ(Read(key, CKA_ID), Read(half, CKA_ID));
    EXPECT_EQ(ReadNumber(key, CKA_SENSITIVE), 1U);
    EXPECT_EQ(ReadNumber(key, CKA_EXTRACTABLE), 0U);
    EXPECT_EQ(Read(key, name == "RSA" ? CKA_PRIME_1 : CKA_VALUE).code, CKR_ATTRIBUTE_SENSITIVE);
  }
  EXPECT_EQ(Read(Find("RSA"), CKA_MODULUS).output, ToBytes(RawKey::OfSize(2048).Get("n"), 256));
  EXPECT_EQ(Read(Find("RSA"), CKA_PUBLIC_EXPONENT).output, Bytes({1, 0, 1}));
  EXPECT_EQ(Read(Find("P_256"), CKA_EC_PARAMS).output,
            Bytes({6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7}));
  EXPECT_EQ(Read(Find("ED25519"), CKA_EC_PARAMS).output, Bytes({6, 3, 0x2b, 0x65, 0x70}));
  const std::string point = SplitPublicInfo(PublicInfoOf(copies_.at("P_256").key.get())).key;
  EXPECT_EQ(Read(Find("P_256", CKO_PUBLIC_KEY), CKA_EC_POINT).output, BytesOf("\x04\x41" + point));
}

TEST_F(Pkcs11KeysTest, KeysComeAndGoWithNoRestart) {
  Start();
  EXPECT_EQ(Find("www"), 0U);
  const Bytes by_first = SignWhole(Hold("www", "ED25519"), {1}).output;
  const CK_OBJECT_HANDLE first = Find("www");
  const Result first_id = Read(first, CKA_ID);
  EXPECT_EQ(Sign(first, {CKM_EDDSA}, {1}).output, by_first);

  const Bytes by_second = SignWhole(Hold("www", "ED25519", {"--replace"}), {1}).output;
  const CK_OBJECT_HANDLE second = Find("www");
  EXPECT_EQ(Sign(second, {CKM_EDDSA}, {1}).output, by_second);
  EXPECT_EQ(Sign(first, {CKM_EDDSA}, {1}).output, by_first);
  EXPECT_EQ(Read(first, CKA_ID), first_id);
  EXPECT_NE(Read(second, CKA_ID), first_id);
  Bytes id = first_id.output;
  const auto by_first_id = [&] {
    return module_.Search(session_, {{CKA_ID, id.data(), id.size()}});
  };
  EXPECT_EQ(std::ranges::count(by_first_id(), first), 1);
  daemon_.Key({"remove", "www", "--replaced"});
  EXPECT_TRUE(by_first_id().empty());

  daemon_.Key({"remove", "www"});
  EXPECT_EQ(Sign(second, {CKM_EDDSA}, {1}).code, CKR_KEY_HANDLE_INVALID);
  EXPECT_EQ(Find("www"), 0U);
  EXPECT_EQ(Read(first, CKA_ID).code, CKR_OBJECT_HANDLE_INVALID);

  daemon_.Add("www", copies_.at("www").key.get());
  EXPECT_EQ(Sign(second, {CKM_EDDSA}, {1}).output, by_second);
}

TEST_F(Pkcs11KeysTest, ALongListComesWhole) {
  constexpr size_t kKeys = 300;
  Hold("first", "ED25519");
  const std::filesystem::path folder = daemon_.folder();
  for (size_t i = 1; i < kKeys; ++i) {
    std::filesystem::copy_file(folder / "first.key", folder / (std::to_string(i) + ".key"));
  }
  if (geteuid() == 0) daemon_.Key({"allow", "7", "root"});
  Start();
  EXPECT_EQ(module_.Search(session_, {}).size(), 2 * kKeys);
  daemon_.Key({"remove", "7"});
  EXPECT_TRUE(Eventually([this] { return Find("7") == 0; }));
}

TEST_F(Pkcs11KeysTest, AUserSeesOnlyItsOwnKeys) {
  if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
  Hold("mine", "ED25519", {"--allow", "60001"});
  Hold("theirs", "ED25519", {"--allow", "60002"});
  Start();
  const CK_OBJECT_HANDLE theirs = Find("theirs");
  ASSERT_NE(theirs, 0U);
  const AsUser user(60001);
  EXPECT_EQ(Sign(theirs, {CKM_EDDSA}, {1}).code, CKR_KEY_HANDLE_INVALID);
  EXPECT_EQ(module_.Search(session_, {}).size(), 2U);
  EXPECT_EQ(Sign(Find("mine"), {CKM_EDDSA}, {1}).code, CKR_OK);
}

class Pkcs11DeviceTest : public EachDevice, public TokenFixture {
 protected:
  Pkcs11DeviceTest() : TokenFixture(GetParam()) {}

  void StartOnTheDevice() {
    daemon_.Start();
    daemon_.process().ReadUntil("using");
    Initialize({{"GPUSSL_OFFLOAD", "always"}, {"GPUSSL_DEADLINE_MS", "60000"}});
    session_ = module_.Open();
  }
  void ExpectOnlyTheDeviceDid(uint64_t operations) {
    EXPECT_EQ(daemon_.Held("device"), operations);
    EXPECT_EQ(daemon_.Held("cpu"), 0U);
  }
};

TEST_P(Pkcs11DeviceTest, TheDeviceDoesRsaAndEcdsa) {
  const Party& rsa = Hold("rsa", RawKey::OfSize(1024).Import(stock_.get()));
  const Party& ec = Hold("ec", "P_384");
  StartOnTheDevice();
  const CK_OBJECT_HANDLE key = Find("rsa");
  EXPECT_EQ(Sign(key, {CKM_SHA256_RSA_PKCS}, {1}).output, rsa.DigestSign({1}, "SHA256").output);
  EXPECT_EQ(Decrypt(key, {CKM_RSA_PKCS}, rsa.Encrypt({2}).output).output, Bytes({2}));
  EXPECT_TRUE(ec.Verifies(kSha256.Of({3}), InDer(Sign(Find("ec"), {CKM_ECDSA_SHA256}, {3}))));
  ExpectOnlyTheDeviceDid(3);
}

TEST_P(Pkcs11DeviceTest, TheDeviceDoesMldsaHedgedOrNot) {
  if (OpenSSL_version_num() < 0x30500000) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  const Party& copy = Hold("pq", "ML_DSA_44");
  StartOnTheDevice();
  EXPECT_TRUE(VerifiesWhole(copy, {1}, Sign(Find("pq"), {kMlDsa}, {1}).output));
  int yes = 1;
  CK_ULONG given[3] = {/*CKH_DETERMINISTIC_REQUIRED*/ 2};
  const OSSL_PARAM as[] = {OSSL_PARAM_construct_int("deterministic", &yes), OSSL_PARAM_END};
  EXPECT_EQ(Sign(Find("pq"), With(kMlDsa, given), {1}).output, SignWhole(copy, {1}, as).output);
  ExpectOnlyTheDeviceDid(2);
}

GPUSSL_ON_EACH_DEVICE(Pkcs11DeviceTest);

}  // namespace
}  // namespace gpussl::test
