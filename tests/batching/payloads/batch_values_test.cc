// The batch API's AES, HMAC and records against the standards' values, and against libssl.
#include "tests/support/batch_fixture.h"
#include "tests/support/tls_pair.h"

namespace gpussl::test {
namespace {

Item AesItem(gpussl_operation operation, const Bytes& key, const Bytes& iv, const Bytes& input) {
  Item item = {{.operation = static_cast<uint8_t>(operation)}, input, key};
  std::ranges::copy(iv, item.message.iv);
  return item;
}

Bytes Text(std::string_view text) { return {text.begin(), text.end()}; }

class BatchValuesTest : public BatchFixture {
 protected:
  void ExpectBothWays(gpussl_operation encrypt, gpussl_operation decrypt, const Bytes& key,
                      const Bytes& iv, const Bytes& plain, const Bytes& cipher) {
    EXPECT_EQ(Run({AesItem(encrypt, key, iv, plain), AesItem(decrypt, key, iv, cipher)}),
              (std::vector<Outcome>{{GPUSSL_OK, cipher}, {GPUSSL_OK, plain}}));
  }
};

// One block of CBC from a zero IV is the bare cipher.
TEST_P(BatchValuesTest, Fips197AppendixC) {
  const Bytes key = FromHex("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f");
  const std::pair<int, const char*> cases[] = {{16, "69c4e0d86a7b0430d8cdb78070b4c55a"},
                                               {24, "dda97ca4864cdfe06eaf70a0ec0d7191"},
                                               {32, "8ea2b7ca516745bfeafc49904b496089"}};
  for (const auto& [bytes, cipher] : cases) {
    ExpectBothWays(GPUSSL_AES_CBC_ENCRYPT, GPUSSL_AES_CBC_DECRYPT,
                   Bytes(key.begin(), key.begin() + bytes), Bytes(16),
                   FromHex("00112233445566778899aabbccddeeff"), FromHex(cipher));
  }
}

// The first two blocks of each example in appendix F.
TEST_P(BatchValuesTest, Sp800_38a) {
  const Bytes plain = FromHex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51");
  const Bytes iv = FromHex("000102030405060708090a0b0c0d0e0f");
  const Bytes counter = FromHex("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff");
  const struct {
    const char *key, *cbc, *cfb, *ofb, *ctr;
  } cases[] = {{"2b7e151628aed2a6abf7158809cf4f3c",
                "7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2",
                "3b3fd92eb72dad20333449f8e83cfb4ac8a64537a0b3a93fcde3cdad9f1ce58b",
                "3b3fd92eb72dad20333449f8e83cfb4a7789508d16918f03f53c52dac54ed825",
                "874d6191b620e3261bef6864990db6ce9806f66b7970fdff8617187bb9fffdff"},
               {"8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b",
                "4f021db243bc633d7178183a9fa071e8b4d9ada9ad7dedf4e5e738763f69145a",
                "cdc80d6fddf18cab34c25909c99a417467ce7f7f81173621961a2b70171d3d7a",
                "cdc80d6fddf18cab34c25909c99a4174fcc28b8d4c63837c09e81700c1100401",
                "1abc932417521ca24f2b0459fe7e6e0b090339ec0aa6faefd5ccc2c6f4ce8e94"},
               {"603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4",
                "f58c4c04d6e5f1ba779eabfb5f7bfbd69cfc4e967edb808d679f777bc6702c7d",
                "dc7e84bfda79164b7ecd8486985d386039ffed143b28b1c832113c6331e5407b",
                "dc7e84bfda79164b7ecd8486985d38604febdc6740d20b3ac88f6ad82a4fb08d",
                "601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5"}};
  for (const auto& each : cases) {
    const Bytes key = FromHex(each.key);
    ExpectBothWays(GPUSSL_AES_CBC_ENCRYPT, GPUSSL_AES_CBC_DECRYPT, key, iv, plain,
                   FromHex(each.cbc));
    ExpectBothWays(GPUSSL_AES_CFB_ENCRYPT, GPUSSL_AES_CFB_DECRYPT, key, iv, plain,
                   FromHex(each.cfb));
    ExpectBothWays(GPUSSL_AES_OFB, GPUSSL_AES_OFB, key, iv, plain, FromHex(each.ofb));
    ExpectBothWays(GPUSSL_AES_CTR, GPUSSL_AES_CTR, key, counter, plain, FromHex(each.ctr));
  }
}

TEST_P(BatchValuesTest, Rfc2202) {
  const std::tuple<Bytes, Bytes, const char*> cases[] = {
      {Bytes(20, 0x0b), Text("Hi There"), "b617318655057264e28bc0b6fb378c8ef146be00"},
      {Text("Jefe"), Text("what do ya want for nothing?"),
       "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"},
      {Bytes(20, 0xaa), Bytes(50, 0xdd), "125d7342b9ac11cd91a39af48aa17b4f63f175d3"},
      {FromHex("0102030405060708090a0b0c0d0e0f10111213141516171819"), Bytes(50, 0xcd),
       "4c9007f4026250c6bc8414f9bf50c86c2d7235da"},
      {Bytes(20, 0x0c), Text("Test With Truncation"), "4c1a03424b55e07fe7f27be1d58bb9324a9a5a04"},
      {Bytes(80, 0xaa), Text("Test Using Larger Than Block-Size Key - Hash Key First"),
       "aa4ae5e15272d00e95705637ce8a3b55ed402112"},
      {Bytes(80, 0xaa),
       Text("Test Using Larger Than Block-Size Key and Larger Than One Block-Size Data"),
       "e8e99d0f45237d786d6bbaa7965c7808bbff1a91"}};
  for (const auto& [key, data, mac] : cases) {
    EXPECT_EQ(Run({{{.operation = GPUSSL_HMAC_SHA1}, data, {}, key}})[0].output, FromHex(mac));
  }
}

TEST_P(BatchValuesTest, Rfc4231) {
  const std::tuple<Bytes, Bytes, const char*> cases[] = {
      {Bytes(20, 0x0b), Text("Hi There"),
       "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7"},
      {Text("Jefe"), Text("what do ya want for nothing?"),
       "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"},
      {Bytes(131, 0xaa), Text("Test Using Larger Than Block-Size Key - Hash Key First"),
       "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54"}};
  for (const auto& [key, data, mac] : cases) {
    EXPECT_EQ(Run({{{.operation = GPUSSL_HMAC_SHA256}, data, {}, key}})[0].output, FromHex(mac));
  }
}

// The two name their key by the same offsets, and must not share its schedule.
TEST_P(BatchValuesTest, BothHmacsOfEveryShortLengthWithOneKey) {
  std::vector<Item> items;
  for (size_t length = 0; length < 200; ++length) {
    const Bytes key = RandomBytes(length);
    for (const uint8_t operation : {GPUSSL_HMAC_SHA1, GPUSSL_HMAC_SHA256}) {
      items.push_back({{.operation = operation}, RandomBytes(length), {}, key});
    }
  }
  ExpectAsDefault(items);
}

TEST_P(BatchValuesTest, CounterCarriesAcrossEveryWord) {
  std::vector<Item> items;
  for (const int ones : {4, 8, 12, 16}) {
    for (const uint8_t last : {0xff, 0xfe, 0xf7, 0xe0}) {
      Bytes counter = RandomBytes(16);
      std::fill(counter.end() - ones, counter.end(), 0xff);
      counter.back() = last;
      items.push_back(AesItem(GPUSSL_AES_CTR, RandomBytes(16), counter, RandomBytes(1000)));
    }
  }
  ExpectAsDefault(items);
}

// Every length at which a block of AES or SHA-1, or its padding, begins or ends.
TEST_P(BatchValuesTest, EveryShortLengthOfEveryOperation) {
  std::vector<Item> items;
  for (uint8_t operation = 1; operation < GPUSSL_OPEN_ENCRYPT_THEN_MAC; ++operation) {
    for (size_t length = 0; length < 300; ++length) {
      const bool cbc = operation <= GPUSSL_AES_CBC_DECRYPT;
      Item item = {{.tls_version = 0x0303, .operation = operation},
                   RandomBytes(length),
                   RandomBytes(16),
                   RandomBytes(length)};
      if (length == 0 && operation == GPUSSL_HMAC_SHA1) item.key.clear();
      if (!cbc || length % 16 == 0) items.push_back(item);
      item.message.padding = GPUSSL_PADDING_PKCS7;
      if (operation == GPUSSL_AES_CBC_ENCRYPT) items.push_back(item);
    }
  }
  ExpectAsDefault(items, {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_PINNED});
}

TEST_P(BatchValuesTest, RecordsAreLibsslsOwn) {
  for (const size_t key_bytes : {16, 32}) {
    for (const bool mac_last : {false, true}) {
      TlsPair pair(
          stock_, stock_,
          {"AECDH-AES" + std::to_string(8 * key_bytes) + "-SHA", TLS1_2_VERSION, mac_last});
      const TlsPair::Keys keys = pair.KeysOf(TlsPair::kClient, key_bytes);
      uint64_t sequence = 1;  // After Finished.
      for (const size_t length : {1, 11, 12, 15, 16, 43, 1000, 16383, 16384}) {
        const Bytes data = RandomBytes(length);
        const Bytes wire = pair.Send(TlsPair::kClient, data);
        Item item = AesItem(mac_last ? GPUSSL_SEAL_ENCRYPT_THEN_MAC : GPUSSL_SEAL_MAC_THEN_ENCRYPT,
                            keys.aes, Bytes(&wire[5], &wire[21]), data);
        item.mac_key = keys.mac;
        item.message.sequence = sequence++;
        item.message.tls_version = TLS1_2_VERSION;
        item.message.content_type = SSL3_RT_APPLICATION_DATA;
        EXPECT_EQ(Run({item})[0].output, wire) << length;
        if (!mac_last) continue;
        item.message.operation = GPUSSL_OPEN_ENCRYPT_THEN_MAC;
        item.input = wire;
        EXPECT_EQ(Run({item})[0].output, data) << length;
        ++item.message.sequence;
        EXPECT_EQ(Run({item})[0].status, GPUSSL_BAD_RECORD);
      }
    }
  }
}

GPUSSL_ON_EACH_BACK_END(BatchValuesTest);

}  // namespace
}  // namespace gpussl::test
