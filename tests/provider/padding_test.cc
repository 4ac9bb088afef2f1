// Every size and padding gives the default provider's bytes, return values and errors.
#include <openssl/prov_ssl.h>
#include <openssl/rsa.h>

#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

const Parameters kNone = {{"pad-mode", "none"}};
const Parameters kPkcs1 = {{"pad-mode", "pkcs1"}};
const Parameters kOaep = {{"pad-mode", "oaep"}};
const Parameters kTls = {{"pad-mode", std::to_string(RSA_PKCS1_WITH_TLS_PADDING)},
                         {"tls-client-version", std::to_string(TLS1_2_VERSION)}};

class PaddingTest : public ProviderFixture {
 protected:
  struct Pair {
    const RawKey& raw;
    Party ours, stock;
  };

  Pair PairOf(int bits) {
    const RawKey& raw = RawKey::OfSize(bits);
    return {raw, {ours_, raw}, {stock_, raw}};
  }

  // kernel_test runs the larger kernels under the sanitizers.
  static std::vector<int> Sizes() {
    if (kSanitized) return {512, 1031};
    return {512, 1024, 1031, 2048, 3072, 4096};
  }

  // Block returns 00, `type`, nonzero padding, 00 and `message`.
  static Bytes Block(size_t size, const Bytes& message, uint8_t type = 2) {
    Bytes block(size, 0x77);
    block[0] = block[size - message.size() - 1] = 0;
    block[1] = type;
    std::ranges::copy(message, block.end() - std::ssize(message));
    return block;
  }
};

TEST_P(PaddingTest, NoPaddingAtTheEdges) {
  for (const int bits : Sizes()) {
    SCOPED_TRACE(bits);
    const auto [raw, ours, stock] = PairOf(bits);
    const std::vector<Bytes> inputs = raw.EdgeInputs();
    for (const Bytes& input : inputs) {
      EXPECT_EQ(ours.Sign(input, kNone), stock.Sign(input, kNone));
      EXPECT_EQ(ours.Decrypt(input, kNone), stock.Decrypt(input, kNone));
    }
    ExpectCounts({.device = 2 * inputs.size()});
  }
}

TEST_P(PaddingTest, EachSignaturePadding) {
  const Bytes digest = RandomBytes(20);
  for (const int bits : Sizes()) {
    SCOPED_TRACE(bits);
    const auto [raw, ours, stock] = PairOf(bits);
    const Parameters modes[] = {{{"digest", "SHA1"}},
                                {{"digest", "SHA1"}, {"pad-mode", "x931"}},
                                {{"digest", "SHA1"}, {"pad-mode", "pss"}, {"saltlen", "0"}}};
    uint64_t refused = 0;
    for (const Parameters& mode : modes) {
      const Observed signature = ours.Sign(digest, mode);
      // An X9.31 block starts with 6b, which may exceed a modulus that does not fill its top byte.
      refused += signature.status == 1 ? 0 : 1;
      EXPECT_TRUE(signature.status == 1 || (bits % 8 != 0 && &mode == &modes[1]));
      EXPECT_EQ(signature, stock.Sign(digest, mode));
    }
    const Bytes message = RandomBytes(1000);
    EXPECT_EQ(ours.DigestSign(message, "SHA256"), stock.DigestSign(message, "SHA256"));
    ExpectCounts({.device = 4 - refused, .cpu = refused});
  }
}

TEST_P(PaddingTest, EachEncryptionPadding) {
  Bytes secret = RandomBytes(48);
  secret[0] = secret[1] = 3;  // TLS 1.2.
  for (const int bits : Sizes()) {
    SCOPED_TRACE(bits);
    const auto [raw, ours, stock] = PairOf(bits);
    const Bytes ciphertext = stock.Encrypt(secret, kPkcs1).output;
    EXPECT_EQ(ours.Decrypt(ciphertext, kPkcs1), (Observed{1, secret}));
    EXPECT_EQ(ours.Decrypt(ciphertext, kTls), (Observed{1, secret}));
    const Bytes message = RandomBytes(16);
    EXPECT_EQ(ours.Decrypt(stock.Encrypt(message, kOaep).output, kOaep), (Observed{1, message}));
    ExpectCounts({.device = 3});
  }
}

TEST_P(PaddingTest, SaltedPssVerifies) {
  const auto [raw, ours, stock] = PairOf(1024);
  const Bytes digest = RandomBytes(32);
  for (const char* salt : {"digest", "max", "7"}) {
    const Parameters mode = {{"digest", "SHA256"}, {"pad-mode", "pss"}, {"saltlen", salt}};
    EXPECT_TRUE(stock.Verifies(digest, ours.Sign(digest, mode).output, mode)) << salt;
  }
  ExpectCounts({.device = 3});
}

TEST_P(PaddingTest, X931TakesEitherRoot) {
  const auto [raw, ours, stock] = PairOf(512);
  const Parameters mode = {{"digest", "SHA256"}, {"pad-mode", "x931"}};
  for (int i = 0; i < 24; ++i) {
    const Bytes digest = RandomBytes(32);
    EXPECT_EQ(ours.Sign(digest, mode), stock.Sign(digest, mode));
  }
  ExpectCounts({.device = 24});
}

TEST_P(PaddingTest, OaepDigestsAndLabel) {
  const auto [raw, ours, stock] = PairOf(1024);
  Parameters mode = {{"pad-mode", "oaep"}, {"digest", "SHA384"}, {"mgf1-digest", "SHA1"}};
  mode.emplace_back("oaep-label", "a label");
  const Bytes message = RandomBytes(30);
  const Bytes ciphertext = stock.Encrypt(message, mode).output;
  EXPECT_EQ(ours.Decrypt(ciphertext, mode), (Observed{1, message}));
  mode.back().second = "another";
  EXPECT_EQ(ours.Decrypt(ciphertext, mode), stock.Decrypt(ciphertext, mode));
  ExpectCounts({.device = 2});
}

// Bad padding is an error in some builds of OpenSSL and a substitute message in others.
TEST_P(PaddingTest, Pkcs1BlocksGoodAndBad) {
  for (const int bits : {512, 1031}) {
    const auto [raw, ours, stock] = PairOf(bits);
    const size_t size = raw.bytes();
    std::vector<Bytes> blocks = {Block(size, {}),
                                 Block(size, {0}),
                                 Block(size, Bytes(size - 11, 0)),
                                 Block(size, RandomBytes(size - 11)),
                                 Block(size, RandomBytes(size - 10)),  // The padding is too short.
                                 Block(size, RandomBytes(size - 3)),
                                 Block(size, RandomBytes(5), 1),
                                 Block(size, RandomBytes(5), 0),
                                 Block(size, {}),
                                 Block(size, {1, 2}),
                                 Bytes(size, 0)};
    blocks[8].back() = 1;  // No separator.
    blocks[9].front() = 1;
    // Builds that do not know the second parameter ignore it.
    for (const Parameters& mode : {kPkcs1, Parameters{{"implicit-rejection", "0"}}}) {
      for (const Bytes& block : blocks) {
        const Bytes ciphertext = raw.RaiseToE(block);
        EXPECT_EQ(ours.Decrypt(ciphertext, mode), stock.Decrypt(ciphertext, mode));
      }
    }
    ExpectCounts({.device = 2 * blocks.size()});
  }
}

TEST_P(PaddingTest, BadOaepAndBadPremasterSecret) {
  const auto [raw, ours, stock] = PairOf(1024);
  const Bytes garbage = raw.RandomInput();
  const Observed refused = ours.Decrypt(garbage, kOaep);
  EXPECT_NE(refused.status, 1);
  EXPECT_EQ(refused, stock.Decrypt(garbage, kOaep));

  // A bad premaster secret becomes a random one, with no error.
  const Bytes wrong_version(48, 9);
  for (const Bytes& ciphertext : {garbage, stock.Encrypt(wrong_version, kPkcs1).output}) {
    const Observed secret = ours.Decrypt(ciphertext, kTls);
    EXPECT_EQ(secret, (Observed{1, secret.output}));
    EXPECT_EQ(secret.output.size(), 48U);
    EXPECT_NE(secret.output, wrong_version);
  }
  ExpectCounts({.device = 3});
}

TEST_P(PaddingTest, CiphertextWithoutItsLeadingZeros) {
  const auto [raw, ours, stock] = PairOf(512);
  const Bytes ciphertext = RandomBytes(40);
  for (const Parameters& mode : {kNone, kPkcs1, kOaep}) {
    EXPECT_EQ(ours.Decrypt(ciphertext, mode), stock.Decrypt(ciphertext, mode));
  }
  ExpectCounts({.device = 3});
}

TEST_P(PaddingTest, WrongLengthsAndLargeInputsFailAlike) {
  const auto [raw, ours, stock] = PairOf(1024);
  const Bytes inputs[] = {
      {}, ToBytes(raw.Get("n"), 128), Bytes(128, 0xff), Bytes(129, 1), Bytes(5000, 1)};
  const uint64_t refused_before = ours_.CpuBecause("bad_input");
  const uint64_t on_device = ours_.counts().device;
  for (const Bytes& input : inputs) {
    for (const Parameters& mode : {kNone, kPkcs1, kOaep}) {
      EXPECT_EQ(ours.Decrypt(input, mode), stock.Decrypt(input, mode));
    }
    EXPECT_EQ(ours.Sign(input, kNone), stock.Sign(input, kNone));
    EXPECT_EQ(ours.Sign(input, {{"digest", "SHA256"}}), stock.Sign(input, {{"digest", "SHA256"}}));
  }
  for (const Parameters& mode : {kNone, kPkcs1, Parameters{{"pad-mode", "x931"}}}) {
    const Observed signature = ours.Sign(Bytes(127, 1), mode);
    EXPECT_NE(signature.status, 1);
    EXPECT_EQ(signature, stock.Sign(Bytes(127, 1), mode));
  }
  EXPECT_EQ(ours_.counts().device, on_device);
  EXPECT_GE(ours_.CpuBecause("bad_input"), refused_before + 20);
}

TEST_P(PaddingTest, CpuPathGivesTheSame) {
  const RawKey& raw = RawKey::OfSize(1024);
  const Context never = Context::With({{"offload", "never"}});
  const Party ours(never, raw);
  const Party stock(stock_, raw);
  const Bytes input = raw.RandomInput();
  for (const Parameters& mode : {kNone, kPkcs1, kOaep}) {
    EXPECT_EQ(ours.Decrypt(input, mode), stock.Decrypt(input, mode));
  }
  EXPECT_EQ(ours.DigestSign(input, "SHA512"), stock.DigestSign(input, "SHA512"));
  ExpectCounts({.cpu = 4});
}

GPUSSL_ON_EACH_DEVICE(PaddingTest);

}  // namespace
}  // namespace gpussl::test
