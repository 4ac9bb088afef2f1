// Private keys through the batch API, against the default provider.
#include <openssl/x509.h>

#include <deque>

#include "tests/support/batch_fixture.h"
#include "tests/support/key_kinds.h"

namespace gpussl::test {
namespace {

class BatchRsaTest : public BatchFixture {
 protected:
  uint32_t Import(const Party& party) {
    uint32_t handle = 0;
    Check(gpussl_rsa_import(engine(), party.key.get(), &handle));
    return handle;
  }

  static Item RsaItem(gpussl_operation operation, uint32_t key, gpussl_padding padding,
                      const Bytes& input, gpussl_digest digest = GPUSSL_DIGEST_NONE) {
    return {{.rsa_key = key,
             .tls_version = 0x0303,
             .operation = static_cast<uint8_t>(operation),
             .padding = static_cast<uint8_t>(padding),
             .digest = static_cast<uint8_t>(digest)},
            input};
  }

  const RawKey& raw_ = RawKey::OfSize(on_gpu() ? 2048 : 768);
  const Party party_{stock_, raw_};
};

TEST_P(BatchRsaTest, EachSignaturePaddingBesideOtherMessages) {
  const uint32_t key = Import(party_);
  const Bytes digest = RandomBytes(32);
  const Bytes block = raw_.RandomInput();
  const auto sign = [&](gpussl_padding padding, const Bytes& input, gpussl_digest with) {
    return RsaItem(GPUSSL_RSA_SIGN, key, padding, input, with);
  };
  std::vector<Item> items = {sign(GPUSSL_PADDING_PKCS1, digest, GPUSSL_DIGEST_SHA256),
                             sign(GPUSSL_PADDING_PKCS1, digest, GPUSSL_DIGEST_NONE),
                             sign(GPUSSL_PADDING_X931, digest, GPUSSL_DIGEST_SHA256),
                             sign(GPUSSL_PADDING_NONE, block, GPUSSL_DIGEST_NONE),
                             sign(GPUSSL_PADDING_PSS, digest, GPUSSL_DIGEST_SHA256),
                             sign(GPUSSL_PADDING_PSS, digest, GPUSSL_DIGEST_SHA256),
                             RandomItem(stock_, random_, 1000)};
  items[5].message.salt_length = GPUSSL_NO_SALT;
  for (const gpussl_memory memory : {kOrdinaryMemory, GPUSSL_MEMORY_DEVICE}) {
    const std::vector<Outcome> got = Run(items, {memory, memory, /*in_place=*/true});
    EXPECT_EQ(got[0].output, party_.Sign(digest, {{"digest", "SHA256"}}).output);
    EXPECT_EQ(got[1].output, party_.Sign(digest).output);
    EXPECT_EQ(got[2].output,
              party_.Sign(digest, {{"digest", "SHA256"}, {"pad-mode", "x931"}}).output);
    EXPECT_EQ(got[3].output, raw_.RaiseToD(block));
    EXPECT_TRUE(party_.Verifies(
        digest, got[4].output, {{"digest", "SHA256"}, {"pad-mode", "pss"}, {"saltlen", "digest"}}));
    EXPECT_EQ(
        got[5].output,
        party_.Sign(digest, {{"digest", "SHA256"}, {"pad-mode", "pss"}, {"saltlen", "0"}}).output);
    EXPECT_EQ(got[6], Expected(stock_, items[6]));
  }
}

// The encoding has one bit less than the modulus, and so sometimes one byte less.
TEST_P(BatchRsaTest, PssWithModuliOfOddLengths) {
  const Bytes digest = RandomBytes(20);
  for (const int bits : {513, 514, 519}) {
    const Party party(stock_, RawKey::Generate(bits - 256, 256));
    std::vector items(
        3, RsaItem(GPUSSL_RSA_SIGN, Import(party), GPUSSL_PADDING_PSS, digest, GPUSSL_DIGEST_SHA1));
    items[2].message.salt_length = (bits + 6) / 8 - 22;
    const std::vector<Outcome> got = Run(items);
    EXPECT_NE(got[0], got[1]);
    EXPECT_TRUE(party.Verifies(digest, got[0].output,
                               {{"digest", "SHA1"}, {"pad-mode", "pss"}, {"saltlen", "20"}}));
    EXPECT_TRUE(party.Verifies(digest, got[2].output,
                               {{"digest", "SHA1"},
                                {"pad-mode", "pss"},
                                {"saltlen", std::to_string(items[2].message.salt_length)}}));
  }
}

TEST_P(BatchRsaTest, EachEncryptionPadding) {
  const uint32_t key = Import(party_);
  Bytes secret = RandomBytes(48);
  secret[0] = secret[1] = 3;
  const Bytes pkcs1 = party_.Encrypt(secret).output;
  const Bytes oaep = party_.Encrypt(secret, {{"pad-mode", "oaep"}}).output;
  const Bytes bad = raw_.RaiseToE(Bytes(raw_.bytes(), 1));
  const auto decrypt = [&](gpussl_padding padding, const Bytes& input) {
    return RsaItem(GPUSSL_RSA_DECRYPT, key, padding, input, GPUSSL_DIGEST_SHA1);
  };
  const std::vector<Outcome> got =
      Run({decrypt(GPUSSL_PADDING_PKCS1, pkcs1), decrypt(GPUSSL_PADDING_OAEP, oaep),
           decrypt(GPUSSL_PADDING_TLS_PREMASTER, pkcs1), decrypt(GPUSSL_PADDING_NONE, bad),
           decrypt(GPUSSL_PADDING_OAEP, bad), decrypt(GPUSSL_PADDING_TLS_PREMASTER, bad),
           decrypt(GPUSSL_PADDING_TLS_PREMASTER, bad), decrypt(GPUSSL_PADDING_PKCS1, bad),
           decrypt(GPUSSL_PADDING_PKCS1, bad)});
  for (const int i : {0, 1, 2}) EXPECT_EQ(got[i], (Outcome{GPUSSL_OK, secret}));
  EXPECT_EQ(got[3].output, Bytes(raw_.bytes(), 1));
  EXPECT_EQ(got[4], Outcome{GPUSSL_BAD_PADDING});
  // A bad premaster secret is random, and bad PKCS#1 padding gives the same message each time.
  EXPECT_EQ(got[5].output.size(), 48U);
  EXPECT_NE(got[5], got[6]);
  EXPECT_EQ(got[7].status, GPUSSL_OK);
  EXPECT_EQ(got[7], got[8]);
  if (const Observed theirs = party_.Decrypt(bad); theirs.status == 1) {
    EXPECT_EQ(got[7].output, theirs.output);
  }
}

TEST_P(BatchRsaTest, ManyKeysAndEachMessageHasItsOwnStatus) {
  std::vector<RawKey> keys = RawKey::Many(512, 5);
  for (const char* name :
       {"rsa-factor1", "rsa-factor2", "rsa-exponent1", "rsa-exponent2", "rsa-coefficient1"}) {
    keys[0].Drop(name);  // This one is for the CPU.
  }
  std::vector<uint32_t> handles(keys.size());
  std::ranges::transform(keys, handles.begin(),
                         [&](const RawKey& key) { return Import({stock_, key}); });
  std::vector<Item> items(on_gpu() ? 10'000 : 30);
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] =
        RsaItem(GPUSSL_RSA_DECRYPT, handles[i % 5], GPUSSL_PADDING_NONE, keys[i % 5].RandomInput());
  }
  items[1].input.assign(64, 0xff);

  Payload payload(engine(), items);
  gpussl_job* const job = payload.Submit();
  for (const uint32_t handle : handles) Check(gpussl_rsa_forget(engine(), handle));
  EXPECT_EQ(gpussl_wait(job), GPUSSL_BAD_INPUT);
  const std::vector<Outcome> got = payload.Outcomes();
  EXPECT_EQ(got[1], Outcome{GPUSSL_BAD_INPUT});
  for (size_t i = 2; i < items.size(); ++i) {
    ASSERT_EQ(keys[i % 5].RaiseToE(got[i].output), items[i].input);
  }
  ExpectServed(items.size() / 5 * 4 - 1, items.size() / 5 + 1);
}

TEST_P(BatchRsaTest, WhatCannotWorkIsRefused) {
  const uint32_t key = Import(party_);
  for (Item item :
       {RsaItem(GPUSSL_RSA_SIGN, key, GPUSSL_PADDING_PKCS1, Bytes(31), GPUSSL_DIGEST_SHA256),
        RsaItem(GPUSSL_RSA_SIGN, key, GPUSSL_PADDING_PKCS1, Bytes(raw_.bytes() - 10)),
        RsaItem(GPUSSL_RSA_SIGN, key, GPUSSL_PADDING_NONE, Bytes(32)),
        RsaItem(GPUSSL_RSA_SIGN, key, GPUSSL_PADDING_PSS, Bytes(32)),
        RsaItem(GPUSSL_RSA_SIGN, key, GPUSSL_PADDING_OAEP, Bytes(32), GPUSSL_DIGEST_SHA256),
        RsaItem(GPUSSL_RSA_DECRYPT, key, GPUSSL_PADDING_PKCS1, Bytes(raw_.bytes() + 1)),
        RsaItem(GPUSSL_RSA_DECRYPT, key, GPUSSL_PADDING_OAEP, Bytes(32),
                static_cast<gpussl_digest>(6))}) {
    item.message.input_length = item.input.size();
    uint64_t size = 0;
    EXPECT_EQ(gpussl_output_size(engine(), &item.message, &size), GPUSSL_BAD_DESCRIPTOR);
  }
  uint32_t handle = 0;
  const PkeyPtr other(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "ED25519"));
  EXPECT_EQ(gpussl_rsa_import(engine(), other.get(), &handle), GPUSSL_BAD_ARGUMENT);
  EXPECT_STREQ(gpussl_last_error(),
               "the key is not an RSA key; gpussl_key_load and its like take any kind");
}

TEST_P(BatchRsaTest, OnePayloadMixesKindsOfKeysAndWholeMessages) {
  const Party ecdsa(stock_, PkeyPtr(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "EC", "P-384")));
  const Party eddsa(stock_, PkeyPtr(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "ED25519")));
  const auto whole = [&](const Party& party, gpussl_padding padding, gpussl_digest digest) {
    uint32_t handle = 0;
    Check(gpussl_key_import(engine(), party.key.get(), &handle));
    return RsaItem(GPUSSL_SIGN_MESSAGE, handle, padding, RandomBytes(5000), digest);
  };
  const std::vector<Item> items = {whole(ecdsa, GPUSSL_PADDING_NONE, GPUSSL_DIGEST_SHA384),
                                   whole(party_, GPUSSL_PADDING_PKCS1, GPUSSL_DIGEST_SHA224),
                                   whole(eddsa, GPUSSL_PADDING_NONE, GPUSSL_DIGEST_NONE),
                                   RandomItem(stock_, random_, 1000)};
  const auto verifies = [&](const Party& party, const char* digest, size_t i, const Outcome& got) {
    const MdCtxPtr context(EVP_MD_CTX_new());
    return EVP_DigestVerifyInit_ex(context.get(), nullptr, digest, stock_.get(), nullptr,
                                   party.key.get(), nullptr) == 1 &&
           EVP_DigestVerify(context.get(), got.output.data(), got.output.size(),
                            items[i].input.data(), items[i].input.size()) == 1;
  };
  for (const gpussl_memory memory : {kOrdinaryMemory, GPUSSL_MEMORY_DEVICE}) {
    const std::vector<Outcome> got =
        Payload(engine(), items, {memory, memory, /*in_place=*/true}).Run();
    ExpectServed(3, /*on_the_cpu=*/1);
    EXPECT_TRUE(verifies(ecdsa, "SHA384", 0, got[0]));
    EXPECT_TRUE(verifies(party_, "SHA224", 1, got[1]));
    EXPECT_TRUE(verifies(eddsa, nullptr, 2, got[2]));
    EXPECT_EQ(got[3], Expected(stock_, items[3]));
  }
  EXPECT_EQ(NumberIn(CountersOf(StatsOf(engine()), "eddsa"), "no_kernel"), 2U);
}

TEST_P(BatchRsaTest, SmallEcdsaPayloadsThatWaitShareLaunches) {
  const Party ecdsa(stock_, PkeyPtr(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "EC", "P-256")));
  uint32_t handle = 0;
  Check(gpussl_key_import(engine(), ecdsa.key.get(), &handle));
  const Item item = RsaItem(GPUSSL_SIGN, handle, GPUSSL_PADDING_NONE, RandomBytes(32));
  std::deque<Payload> payloads;
  for (int i = 0; i < 64; ++i) payloads.emplace_back(engine(), std::vector{item});
  std::vector<gpussl_job*> jobs(payloads.size());
  std::ranges::transform(payloads, jobs.begin(), &Payload::Submit);
  for (gpussl_job* job : jobs) EXPECT_EQ(gpussl_wait(job), GPUSSL_OK);
  ExpectServed(payloads.size());
  EXPECT_LT(Stat("launches"), payloads.size() * 3 / 8);
}

TEST_P(BatchRsaTest, AKeyIsDescribedAndRefusesWhatItsKindLacks) {
  const PkeyPtr key(EVP_PKEY_Q_keygen(stock_.get(), nullptr, "EC", "P-256"));
  uint32_t handle = 0;
  Check(gpussl_key_import(engine(), key.get(), &handle));
  gpussl_key_facts facts = {};
  Check(gpussl_key_describe(engine(), handle, &facts));
  EXPECT_STREQ(facts.kind, "ecdsa");
  EXPECT_EQ(facts.traits, uint32_t{GPUSSL_KEY_SIGNS_DIGESTS | GPUSSL_KEY_HAS_ENCODINGS});
  EXPECT_EQ(facts.raw_size, 64U);
  const PkeyPtr described(d2i_PUBKEY_ex(
      nullptr, &facts.public_key, static_cast<int>(facts.public_key_size), stock_.get(), nullptr));
  EXPECT_EQ(EVP_PKEY_eq(described.get(), key.get()), 1);

  const gpussl_message good = {.input_length = 32, .private_key = handle, .operation = GPUSSL_SIGN};
  uint64_t size = 0;
  Check(gpussl_output_size(engine(), &good, &size));
  EXPECT_EQ(size, facts.signature_size);
  const std::function<void(gpussl_message&)> changes[] = {
      [](gpussl_message& message) { message.operation = GPUSSL_RSA_DECRYPT; },
      [](gpussl_message& message) { message.operation = GPUSSL_SIGN_MESSAGE; },
      [](gpussl_message& message) { message.padding = GPUSSL_PADDING_PKCS1; },
      [](gpussl_message& message) { message.padding = GPUSSL_PADDING_PKCS7; },
      [](gpussl_message& message) { message.encoding = 2; },
      [](gpussl_message& message) { message.input_length = 0; }};
  for (const auto& change : changes) {
    gpussl_message bad = good;
    change(bad);
    EXPECT_EQ(gpussl_output_size(engine(), &bad, &size), GPUSSL_BAD_DESCRIPTOR);
  }
  Check(gpussl_key_forget(engine(), handle));
  EXPECT_EQ(gpussl_key_describe(engine(), handle, &facts), GPUSSL_BAD_ARGUMENT);
}

TEST_P(BatchRsaTest, OnePayloadMixesMldsaKeysOfEachSet) {
  if (OpenSSL_version_num() < 0x30500000) GTEST_SKIP() << "ML-DSA needs OpenSSL 3.5";
  std::vector<Party> parties;
  std::vector<uint32_t> handles;
  for (const char* kind : {"ML_DSA_44", "ML_DSA_65", "ML_DSA_65", "ML_DSA_87"}) {
    const Party& party = parties.emplace_back(stock_, NewKey(stock_, kind));
    Check(gpussl_key_import(engine(), party.key.get(), &handles.emplace_back()));
  }
  std::vector<Item> items(on_gpu() ? 1500 : 12);
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] = RsaItem(GPUSSL_SIGN_MESSAGE, handles[i % handles.size()], GPUSSL_PADDING_NONE,
                       RandomBytes(i * 37 % 300));
  }
  for (const gpussl_memory memory : {kOrdinaryMemory, GPUSSL_MEMORY_DEVICE}) {
    const std::vector<Outcome> got = Run(items, {memory, memory});
    for (size_t i = 0; i < items.size(); i += i < 12 ? 1 : 13) {
      ASSERT_TRUE(VerifiesWhole(parties[i % parties.size()], items[i].input, got[i].output)) << i;
    }
  }
}

GPUSSL_ON_EACH_BACK_END(BatchRsaTest);

}  // namespace
}  // namespace gpussl::test
