// The ways to load the provider, and its settings.
#include <openssl/err.h>

#include <random>

#include "provider/queries.h"
#include "provider/settings.h"
#include "provider/version.h"
#include "tests/support/provider_fixture.h"

namespace gpussl::test {
namespace {

using ProviderPtr = OsslPtr<OSSL_PROVIDER, OSSL_PROVIDER_unload>;

std::string SignerIn(OSSL_LIB_CTX* context, const char* query = nullptr) {
  const OsslPtr<EVP_SIGNATURE, EVP_SIGNATURE_free> signature(
      EVP_SIGNATURE_fetch(context, "RSA", query));
  ERR_clear_error();
  return signature ? OSSL_PROVIDER_get0_name(EVP_SIGNATURE_get0_provider(signature.get())) : "none";
}

class LoadingTest : public ProviderFixture {
 protected:
  void SetUp() override {
    ProviderFixture::SetUp();
    for (const auto& [name, value] : Forced({{"socket", "none"}})) {
      setenv(("GPUSSL_" + name).c_str(), value.c_str(), 1);
    }
    OSSL_PROVIDER_set_default_search_path(own_.get(), BuildDirectory().c_str());
  }
  void TearDown() override {
    for (const auto& entry : Forced({{"socket", ""}})) unsetenv(("GPUSSL_" + entry.first).c_str());
  }

  ProviderPtr Load(const char* name) { return ProviderPtr(OSSL_PROVIDER_load(own_.get(), name)); }

  const LibCtxPtr own_{OSSL_LIB_CTX_new()};
  const RawKey& raw_ = RawKey::OfSize(512);
};

TEST_P(LoadingTest, AloneByHandBringsTheDefaultProviderAndTheQuery) {
  const ProviderPtr gpussl = Load("gpussl");
  EXPECT_EQ(SignerIn(own_.get()), "gpussl");
  EXPECT_EQ(Party(own_.get(), raw_).DigestSign(Bytes(9), "SHA256").status, 1);
  ExpectCounts({.device = 1});
}

TEST_P(LoadingTest, BesideTheDefaultProviderLeavesTheQueryToTheApplication) {
  const ProviderPtr stock = Load("default");
  const ProviderPtr gpussl = Load("gpussl");
  Party party(own_.get(), raw_);
  const Observed expected = party.DigestSign(Bytes(9), "SHA256");
  ExpectCounts({});
  for (const char* query :
       {"?provider=gpussl", "provider=gpussl", " Provider = gpussl, ?fips=no"}) {
    party.query = query;
    Observed seen = party.DigestSign(Bytes(9), "SHA256");
    // OpenSSL 4 itself tries a hard query on the digest too, and leaves that error in the queue.
    if (OpenSslIsAtLeast(4, 0) && *query != '?' && seen.errors.size() == 1) seen.errors.clear();
    EXPECT_EQ(seen, expected) << query;
  }
  ExpectCounts({.device = 3});
}

TEST_P(LoadingTest, LoadUnloadLoadWithAKeyAlive) {
  const ProviderPtr stock = Load("default");
  EVP_set_default_properties(own_.get(), "?provider=gpussl");
  ProviderPtr gpussl = Load("gpussl");
  const Party party(own_.get(), raw_);
  EXPECT_TRUE(SignsCorrectly(party, raw_));
  gpussl.reset();
  EXPECT_TRUE(SignsCorrectly({own_.get(), raw_}, raw_));
  ExpectCounts({.device = 1});
  gpussl = Load("gpussl");
  EXPECT_TRUE(SignsCorrectly(party, raw_));
  EXPECT_TRUE(SignsCorrectly({own_.get(), raw_}, raw_));
  ExpectCounts({.device = 2});
}

TEST_P(LoadingTest, NeverBringsRsaIntoAFipsContext) {
  EVP_default_properties_enable_fips(own_.get(), 1);
  const ProviderPtr gpussl = Load("gpussl");
  EXPECT_EQ(EVP_default_properties_is_fips_enabled(own_.get()), 1);
  EXPECT_EQ(OSSL_PROVIDER_available(own_.get(), "default"), 0);
  EXPECT_EQ(SignerIn(own_.get()), "none");
}

GPUSSL_ON_EACH_DEVICE(LoadingTest);

std::string Without(std::string text, const std::string& line) {
  return text.erase(text.find(line), line.size());
}

TEST(ConfigurationTest, DefaultProviderMayComeSecond) {
  std::string text = Without(Configuration({}), "default = default_provider\n");
  text.insert(text.find("[gpussl]"), "default = default_provider\n");
  EXPECT_EQ(SignerIn(Context(text).get()), "gpussl");
}

TEST(ConfigurationTest, ProgramsOwnQueryKeepsGpusslUnlessItAsksForAnother) {
  const Context context = Context::With({});
  EXPECT_EQ(SignerIn(context.get(), "provider!=fips"), "gpussl");
  EXPECT_EQ(SignerIn(context.get(), "provider=default"), "default");
  EXPECT_EQ(SignerIn(context.get(), "?provider=default"), "default");
}

// The rival has the default provider's signatures, under its own name.
TEST(ConfigurationTest, QueryThatPrefersAnotherProviderOfRsaGetsIt) {
  static std::array<OSSL_ALGORITHM, 2> offered = {};
  static const OSSL_DISPATCH kRival[] = {
      {OSSL_FUNC_PROVIDER_QUERY_OPERATION,
       reinterpret_cast<void (*)()>(+[](void* /*context*/, int operation, int* no_cache) {
         *no_cache = 0;
         return operation == OSSL_OP_SIGNATURE ? offered.data() : nullptr;
       })},
      {0, nullptr}};
  const Context context = Context::With({});
  const ProviderPtr stock(OSSL_PROVIDER_load(context.get(), "default"));
  int no_cache = 0;
  const OSSL_ALGORITHM* const theirs =
      OSSL_PROVIDER_query_operation(stock.get(), OSSL_OP_SIGNATURE, &no_cache);
  offered[0] = {"rsaEncryption:RSA", "provider=rival", theirs->implementation};
  OSSL_PROVIDER_add_builtin(
      context.get(), "rival",
      [](const OSSL_CORE_HANDLE*, const OSSL_DISPATCH*, const OSSL_DISPATCH** table, void**) {
        *table = kRival;
        return 1;
      });
  const ProviderPtr rival(OSSL_PROVIDER_load(context.get(), "rival"));
  EXPECT_EQ(SignerIn(context.get(), "?provider=rival"), "rival");
  EXPECT_EQ(SignerIn(context.get()), "gpussl");
}

TEST(VersionTest, OnlyAKnownMajorVersionThatWasBuiltForIsServed) {
  EXPECT_EQ(WhyNotThisVersion(3, 3), nullptr);
  EXPECT_EQ(WhyNotThisVersion(4, 4), nullptr);
  EXPECT_NE(std::string(WhyNotThisVersion(4, 3)).find("rebuild"), std::string::npos);
  EXPECT_NE(std::string(WhyNotThisVersion(5, 5)).find("newer than gpussl knows"),
            std::string::npos);
}

TEST(ConfigurationTest, DefaultProviderIsNotActivatedBehindTheOperatorsBack) {
  const Context context(Without(Configuration({}), "default = default_provider\n"));
  EXPECT_EQ(SignerIn(context.get()), "none");
  EXPECT_NE(context.Text("problems").find("default provider is not active"), std::string::npos);
}

TEST(ConfigurationTest, NamesAndValuesIgnoreCase) {
  const Context context = Context::With({{"OffLoad", "\" ALWAYS \""},
                                         {"DEVICE", "Emulator , 1"},
                                         {"socket", "/Some/Path"},
                                         {"Daemon_USER", "Root"},
                                         {"deadLine_ms", "250"},
                                         {"Tuning", "None"},
                                         {"CORES", "0-1 / 2"},
                                         {"SKIP_programs", "Mine, other"},
                                         {"Legacy_API", "ON"}});
  EXPECT_EQ(context.Text("settings"),
            "offload = always\ndevice = emulator,1\nsocket = /Some/Path\ndaemon_user = root\n"
            "deadline_ms = 250\nkey_wait_ms = 3000\nstats_file = \ntuning = none\ncores = 0-1/2\n"
            "skip_programs = mine,other\necdsa_programs = openssl\nlegacy_api = on\n");
  EXPECT_EQ(context.Text("problems"), "");
}

TEST(ConfigurationTest, AnySpellingOfTheLongestNameIsFound) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    std::string name = "skip_programs";
    for (char& c : name)
      c = static_cast<char>(round == 0 || random() % 2 == 0 ? std::toupper(c) : c);
    EXPECT_NE(Context::With({{name, "mine"}}).Text("settings").find("skip_programs = mine\n"),
              std::string::npos)
        << name;
  }
}

TEST(ConfigurationTest, BadValueIsNamedOnceAndTheCpuServes) {
  const std::pair<std::string, std::string> mistakes[] = {{"offload", "sometimes"},
                                                          {"device", "0,,1"},
                                                          {"device", "-1"},
                                                          {"cores", "3-1"},
                                                          {"deadline_ms", "0"},
                                                          {"deadline_ms", "1s"},
                                                          {"socket", std::string(200, 'x')},
                                                          {"daemon_user", "a b"},
                                                          {"skip_programs", "/usr/sbin/sshd"},
                                                          {"legacy_api", "maybe"}};
  for (const auto& [name, value] : mistakes) {
    SettingMap settings = {{name, value}};
    settings.insert({{"offload", "always"}, {"device", "emulator"}});
    testing::internal::CaptureStderr();
    const Context first = Context::With(settings);
    const Context second = Context::With(settings);
    const std::string said = testing::internal::GetCapturedStderr();
    EXPECT_EQ(said.find("gpussl: " + name + " = \"" + value + "\""), 0U) << said;
    EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;

    const uint64_t before = first.CpuBecause("bad_setting");
    EXPECT_TRUE(SignsCorrectly({first, RawKey::OfSize(512)}, RawKey::OfSize(512)));
    EXPECT_EQ(first.CpuBecause("bad_setting"), before + 1);
  }
}

TEST(SettingsTest, EnvironmentOverridesUnlessEmpty) {
  const auto from = [](const SettingMap& map) -> SettingSource {
    return [map](const std::string& name) {
      return map.contains(name) ? std::optional(map.at(name)) : std::nullopt;
    };
  };
  const Settings settings =
      ReadSettings(from({{"offload", "nonsense"}, {"device", "2"}}),
                   from({{"offload", "Never\r"}, {"device", " "}, {"socket", "NONE"}}));
  EXPECT_EQ(settings.offload, Offload::kNever);
  EXPECT_EQ(settings.target.hardware.devices, std::vector{2});
  EXPECT_EQ(settings.target.socket, "");
  EXPECT_TRUE(settings.problems.empty());
}

TEST(QueryTest, OnlyTheDemandForGpusslIsDropped) {
  EXPECT_EQ(WithoutGpussl(""), "");
  EXPECT_EQ(WithoutGpussl("fips=no,provider='gpussl',x"), "fips=no,-provider,x");
  EXPECT_EQ(WithoutGpussl("?provider=gpussl"), "?provider=gpussl");
  EXPECT_EQ(WithoutGpussl("provider!=gpussl"), "provider!=gpussl");
  EXPECT_EQ(WithoutGpussl("gpussl.offload=yes,?gpussl.offload=yes"),
            "-gpussl.offload,?gpussl.offload=yes");
}

}  // namespace
}  // namespace gpussl::test
