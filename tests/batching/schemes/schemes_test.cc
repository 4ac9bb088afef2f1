// Each row of the table of schemes does what OpenSSL verifies, and refuses what it must.
#include <gtest/gtest.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>

#include <random>

#include "batching/schemes/ecdsa/ecdsa.h"
#include "batching/schemes/mldsa/mldsa.h"
#include "batching/schemes/rsa/blocks.h"
#include "batching/schemes/rsa/sign_only.h"
#include "batching/schemes/rsa/signatures.h"
#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

using testing::IsSubstring;

std::string WhyRefused(const auto& open) {
  try {
    std::ignore = open();
    return "";
  } catch (const std::invalid_argument& error) {
    EXPECT_EQ(ERR_peek_error(), 0U);
    return error.what();
  }
}

// InputFor does a caller's part for an ordinary signature, with SHA-256 where it has the choice.
Bytes InputFor(const Scheme& scheme, const EVP_PKEY* key, const Bytes& message) {
  if (scheme.input == InputKind::kMessage) return message;
  if (scheme.input == InputKind::kMu) {
    Bytes raw(4096);
    size_t size = raw.size();
    Require(EVP_PKEY_get_raw_public_key(key, raw.data(), &size) == 1, "the public key");
    raw.resize(size);
    MuHasher hasher(raw);
    hasher.AddContext({});
    hasher.Add(message);
    const Mu mu = hasher.Finish();
    return {mu.begin(), mu.end()};
  }
  Bytes digest(32);
  EVP_Digest(message.data(), message.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
  if (scheme.input == InputKind::kDigest) return digest;
  Bytes block(EVP_PKEY_get_size(key));
  Require(SignatureDigest("SHA256").Encode(digest, RSA_PKCS1_PADDING, block), "padding");
  return block;
}

bool Verifies(const Scheme& scheme, EVP_PKEY* key, const Bytes& message, Bytes signature) {
  if (scheme.input == InputKind::kDigest) {
    Bytes der(LongestEcdsaDer(signature.size()));
    der.resize(EcdsaToDer(signature, der));
    signature = der;
  }
  const bool hashes = scheme.input == InputKind::kDigest || scheme.input == InputKind::kBlock;
  const MdCtxPtr context(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit_ex(context.get(), nullptr, hashes ? "SHA256" : nullptr, nullptr,
                                 nullptr, key, nullptr) == 1 &&
         EVP_DigestVerify(context.get(), signature.data(), signature.size(), message.data(),
                          message.size()) == 1;
}

TEST(SchemesTest, EcdsasDerIsOpenSsls) {
  std::mt19937 random(22);  // NOLINT(cert-msc51-cpp): the same cases each time.
  for (int round = 0; round < 3000; ++round) {
    const int half = std::array{32, 48, 66}[round % 3];
    Bytes raw(2 * half);
    for (const int start : {0, half}) {
      const auto zeros = static_cast<int>(random() % 2 == 0 ? random() % 8 : random() % (half + 1));
      std::generate_n(raw.begin() + start + zeros, half - zeros, std::ref(random));
      if (half == 66) raw[start] &= 1;
    }
    const OsslPtr<ECDSA_SIG, ECDSA_SIG_free> pair(ECDSA_SIG_new());
    ECDSA_SIG_set0(pair.get(), BN_bin2bn(raw.data(), half, nullptr),
                   BN_bin2bn(&raw[half], half, nullptr));
    Bytes expected(i2d_ECDSA_SIG(pair.get(), nullptr));
    uint8_t* at = expected.data();
    i2d_ECDSA_SIG(pair.get(), &at);

    Bytes der(expected.size());
    ASSERT_EQ(EcdsaToDer(raw, der), expected.size());
    ASSERT_EQ(der, expected);
    ASSERT_THROW(EcdsaToDer(raw, std::span(der).subspan(1)), std::length_error);
  }
}

TEST(SchemesTest, EachRowSignsWhatOpenSslVerifiesOrSaysWhichOpenSslItNeeds) {
  for (const Scheme& scheme : Schemes()) {
    SCOPED_TRACE(scheme.name);
    EXPECT_EQ(SchemeNamed(scheme.name), &scheme);
    if (OpenSSL_version_num() < scheme.least_openssl) {
      EXPECT_PRED_FORMAT2(IsSubstring, "needs OpenSSL 3.5 or later",
                          WhyRefused([&] { return GenerateKey(scheme); }));
      continue;
    }
    const bool is_rsa = scheme.input == InputKind::kBlock;
    if (is_rsa && scheme.bits > 2048) continue;  // These take seconds to make.
    const PkeyPtr made = GenerateKey(scheme);
    const std::unique_ptr<PrivateKey> key = OpenPrivateKey(made.get());
    ASSERT_EQ(&key->scheme(), &scheme);
    EXPECT_EQ(key->kind().why_cpu_only.has_value(), !scheme.has_kernel());

    Bytes output(scheme.longest_output);
    for (const size_t length : {1, 100, 100'000}) {
      const Bytes message = RandomBytes(length);
      const Bytes input = InputFor(scheme, made.get(), message);
      EXPECT_EQ(key->Check({.input = input}, /*sign_only=*/true), Outcome::kDone);
      const PrivateKey::Result result = key->Run({.input = input}, output);
      ASSERT_EQ(result.outcome, Outcome::kDone);
      EXPECT_TRUE(
          Verifies(scheme, made.get(), message, Bytes(&output[0], &output[0] + result.size)));
      EXPECT_EQ(key->Run({Operation::kDecrypt, 0, input}, output).outcome,
                is_rsa ? Outcome::kDone : Outcome::kBadInput);
      EXPECT_EQ(key->Run({Operation::kSign, UINT32_MAX, input}, output).outcome,
                Outcome::kBadInput);
    }
    EXPECT_EQ(key->Run({.input = Bytes(scheme.longest_input + 1)}, output).outcome,
              Outcome::kBadInput);
    EXPECT_EQ(ERR_peek_error(), 0U);
  }
}

TEST(SchemesTest, AKeyIsTheSameHoweverItWasSaved) {
  const PkeyPtr key = GenerateKey(*SchemeNamed("p256"));
  const auto public_info = [&] {
    const std::unique_ptr<PrivateKey> opened = OpenPrivateKey(key.get());
    return Bytes(opened->PublicInfo().begin(), opened->PublicInfo().end());
  };
  const Bytes usual = public_info();
  EVP_PKEY_set_utf8_string_param(key.get(), OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                 "compressed");
  EXPECT_EQ(public_info(), usual);
  EVP_PKEY_set_utf8_string_param(key.get(), OSSL_PKEY_PARAM_EC_ENCODING, "explicit");
  EXPECT_EQ(public_info(), usual);
}

TEST(SchemesTest, OtherKindsAndDamagedKeysAreRefusedWithTheCause) {
  const auto why = [](EVP_PKEY* made) {
    const PkeyPtr key(made);
    return WhyRefused([&] { return OpenPrivateKey(key.get()); });
  };
  EXPECT_PRED_FORMAT2(IsSubstring, "its curve is secp256k1; gpussl takes RSA, P-256",
                      why(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "secp256k1")));
  EXPECT_PRED_FORMAT2(IsSubstring, "its algorithm is X25519",
                      why(EVP_PKEY_Q_keygen(nullptr, nullptr, "X25519")));

  WipedBytes der = Pkcs8Of(GenerateKey(*SchemeNamed("p256")).get());
  der[50] ^= 1;  // In the scalar.
  EXPECT_PRED_FORMAT2(IsSubstring, "its halves do not match",
                      WhyRefused([&] { return OpenPrivateKey(der); }));
  for (size_t size = 0; size < der.size(); size += 7) {
    EXPECT_EQ(WhyRefused([&] { return OpenPrivateKey(std::span(der).first(size)); }),
              "it is damaged");
  }
}

TEST(SignOnlyTest, EncodingsOfDigestsPassWhileAQuarterOfTheBlockIsFree) {
  for (const int bits : {2047, 2048, 2049, 3072}) {
    Bytes block((bits + 7) / 8);
    for (const Hash& each : Hashes()) {
      SCOPED_TRACE(each.name + std::string(" ") + std::to_string(bits));
      const SignatureDigest digest(each.name);
      const Bytes hash = RandomBytes(digest.size);
      ASSERT_TRUE(digest.Encode(hash, RSA_PKCS1_PADDING, block));
      EXPECT_TRUE(IsSignatureBlock(block, bits));
      if (digest.x931_id > 0) {
        ASSERT_TRUE(digest.Encode(hash, RSA_X931_PADDING, block));
        EXPECT_TRUE(IsSignatureBlock(block, bits));
      }
      for (const size_t salt : {size_t{0}, digest.size, block.size() / 4, block.size() / 4 + 1}) {
        EncodePss(each, each, hash, Bytes(salt, 7), bits, block);
        EXPECT_EQ(IsSignatureBlock(block, bits), salt <= block.size() / 4) << salt;
      }
    }
    for (const size_t length : {size_t{36}, block.size() / 4 + 1, block.size() - 11}) {
      ASSERT_TRUE(PadForSigning(block, RandomBytes(length), RSA_PKCS1_PADDING));
      EXPECT_EQ(IsSignatureBlock(block, bits), length == 36);
    }
  }
}

// Someone who wants to decrypt can make a ciphertext begin and end as they like, by trial.
TEST(SignOnlyTest, BlocksThatOnlyBeginAndEndAsSignaturesDoAreRefused) {
  std::mt19937 random(1);
  Bytes block(256);
  const Bytes beginnings[] = {{0, 1, 0}, {0, 1, 0xff, 0xff, 0}, {0x6b, 0xbb, 0xba}, {0x12}};
  for (int i = 0; i < 400; ++i) {
    std::ranges::generate(block, std::ref(random));
    std::ranges::copy(beginnings[i % 4], block.begin());
    block.back() = i % 8 < 4 ? 0xbc : 0xcc;
    EXPECT_FALSE(IsSignatureBlock(block, 2048));
  }
}

}  // namespace
}  // namespace gpussl::test
