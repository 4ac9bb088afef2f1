// The file of a held key, in each of its versions.
#include "batching/keys/stored_key.h"

#include <gtest/gtest.h>

#include <random>

namespace gpussl::test {
namespace {

using testing::IsSubstring;

// The format does not look inside its blocks, which here spell "new", "cert" and "old".
const std::string kKeyBlock = "-----BEGIN PRIVATE KEY-----\nbmV3\n-----END PRIVATE KEY-----\n";
const std::string kVersionOne = "gpussl held key 1\nallow 33 1001\n" + kKeyBlock;
const std::string kVersionTwo =
    "gpussl held key 2\nallow 33 0 deploy@web*\nsign-only\n" + kKeyBlock +
    "-----BEGIN CERTIFICATE-----\nY2VydA==\n-----END CERTIFICATE-----\n"
    "replaced, works until 1790000000\n"
    "-----BEGIN GPUSSL REPLACED KEY-----\nb2xk\n-----END GPUSSL REPLACED KEY-----\n";

StoredKey Parse(const std::string& text) {
  return ParseStoredKey({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
}

std::string TextOf(const WipedBytes& bytes) { return {bytes.begin(), bytes.end()}; }

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string RefusalOf(const std::string& text) try {
  return "accepted as " + TextOf(FormatStoredKey(Parse(text)));
} catch (const std::invalid_argument& error) {
  return error.what();
}

TEST(StoredKeyTest, VersionOneOpens) {
  for (const std::string& text : {kVersionOne, kVersionOne + "A note of the operator's.\n"}) {
    const StoredKey key = Parse(text);
    EXPECT_EQ(key.terms, (KeyTerms{.users = {33, 1001}}));
    EXPECT_EQ(TextOf(*key.current.pkcs8), "new");
    EXPECT_TRUE(key.current.chain.empty() && key.replaced.empty());
  }
}

TEST(StoredKeyTest, VersionTwoOpensAndIsWhatIsWritten) {
  const StoredKey key = Parse(kVersionTwo);
  EXPECT_EQ(key.terms, (KeyTerms{{33, 0}, {"deploy@web*"}, true}));
  EXPECT_EQ(TextOf(*key.current.pkcs8), "new");
  EXPECT_EQ(key.current.chain, Chain{"cert"});
  ASSERT_EQ(key.replaced.size(), 1U);
  EXPECT_EQ(TextOf(*key.replaced[0].pkcs8), "old");
  EXPECT_EQ(key.replaced[0].works_until, 1790000000);
  EXPECT_EQ(TextOf(FormatStoredKey(key)), kVersionTwo);
}

TEST(StoredKeyTest, ItReadsTheSameAsEditorsSaveIt) {
  for (const std::string& text :
       {"\xef\xbb\xbf" + kVersionTwo, Replaced(kVersionTwo, "\n", "\r\n"),
        Replaced(kVersionTwo, "\n", "\r"), Replaced(kVersionTwo, "\n", " \t\n\n    "),
        kVersionTwo.substr(0, kVersionTwo.size() - 1)}) {
    EXPECT_EQ(TextOf(FormatStoredKey(Parse(text))), kVersionTwo);
  }
}

TEST(StoredKeyTest, DamageIsNamedAndNoLimitIsIgnored) {
  const std::string cases[][3] = {
      {"key 2", "key 3", "its version is 3, and this gpussl reads up to 2"},
      {"gpussl held", "another", "gpussl key add did not write it"},
      {"allow 33", "allow www-data", "line 2: a user is neither"},
      {"allow 33 0 deploy@web*\n", "", "line 2: the allowed users are not listed"},
      {"sign-only", "signonly", "line 3: gpussl key writes no such line"},
      {"bmV3", "bm!3", "line 6: the block that ends there is not base64"},
      {"bmV3\n", "", "not base64"},
      {"-----END PRIVATE KEY-----\n", "", "line 6: a block has no END line"},
      {"1790000000", "tomorrow", "line 10: the time"},
      {"replaced, works until 1790000000\n", "", "line 10: gpussl key writes no such line"},
      {"GPUSSL REPLACED KEY", "PRIVATE KEY", "line 11: a replaced key is missing"},
      {"sign-only\n", kKeyBlock, "line 6: gpussl key writes no such line"}};
  for (const auto& [from, to, words] : cases) {
    EXPECT_PRED_FORMAT2(IsSubstring, words, RefusalOf(Replaced(kVersionTwo, from, to)));
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "there is no key", RefusalOf("gpussl held key 2\nallow\n"));
}

TEST(StoredKeyTest, AnyKeySurvivesBeingWrittenAndRead) {
  std::mt19937 random(1);
  const auto text = [&] {
    std::string bytes(1 + random() % 200, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    return bytes;
  };
  const auto version = [&](int64_t until) {
    const std::string der = text();
    auto pkcs8 = std::make_shared<WipedBytes>(der.size());
    std::ranges::copy(der, pkcs8->begin());
    return StoredKey::Version{pkcs8, Chain(random() % 3, text()), until};
  };
  const auto expect_same = [](const StoredKey::Version& one, const StoredKey::Version& other) {
    EXPECT_EQ(TextOf(*one.pkcs8), TextOf(*other.pkcs8));
    EXPECT_EQ(one.chain, other.chain);
    EXPECT_EQ(one.works_until, other.works_until);
  };
  for (int round = 0; round < 200; ++round) {
    StoredKey key = {{std::vector<uid_t>(random() % 3, random()),
                      std::vector<std::string>(random() % 3, "a@corp@h?st"), random() % 2 == 0},
                     version(0)};
    while (random() % 2 == 0) key.replaced.push_back(version(static_cast<int64_t>(random())));
    const StoredKey again = ParseStoredKey(FormatStoredKey(key));
    EXPECT_EQ(again.terms, key.terms);
    expect_same(again.current, key.current);
    ASSERT_EQ(again.replaced.size(), key.replaced.size());
    for (size_t i = 0; i < key.replaced.size(); ++i)
      expect_same(again.replaced[i], key.replaced[i]);
  }
}

}  // namespace
}  // namespace gpussl::test
