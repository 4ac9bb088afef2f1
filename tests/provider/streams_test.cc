// AES-CBC and HMAC through the provider: the same bytes, results and errors as the default one's.
#include <openssl/core_names.h>
#include <openssl/err.h>

#include "provider/version.h"
#include "tests/support/callers.h"
#include "tests/support/daemon_process.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/script.h"
#include "tests/support/tls_pair.h"

namespace gpussl::test {
namespace {

void CipherUpdate(Script& script, EVP_CIPHER_CTX* stream) {
  const Bytes in = script.Piece();
  Bytes buffer = Join({Bytes(32), in, Bytes(32)});
  Bytes apart(in.size() + 32);
  // In place, or with the output behind the input, whether or not that is safe just now.
  uint8_t* const out =
      std::array{apart.data(), apart.data(), &buffer[32], buffer.data()}[script.Below(4)];
  int written = 0;
  const int status =
      EVP_CipherUpdate(stream, out, &written, &buffer[32], static_cast<int>(in.size()));
  script.Note(status, out, written);
}

std::vector<Observed> RunCipherScript(const Context& context, uint32_t seed) {
  Script script(seed);
  const size_t key_bytes = 16 + 8 * script.Below(3);
  const CipherPtr cipher = FetchAes(context, key_bytes, "CBC");
  CipherCtxPtr stream(EVP_CIPHER_CTX_new());
  const auto init = [&](const EVP_CIPHER* with, bool keyed, bool with_iv) {
    const Bytes secrets = script.Data(48);
    const int direction = keyed ? static_cast<int>(script.Below(2)) : -1;
    script.Note(EVP_CipherInit_ex2(stream.get(), with, keyed ? secrets.data() : nullptr,
                                   with_iv ? &secrets[32] : nullptr, direction, nullptr));
  };
  init(cipher.get(), true, true);
  for (int step = 0; step < 25; ++step) {
    Bytes out(4096);
    int written = 0;
    if (const size_t choice = script.Below(20); choice == 0) {
      const bool keyed = script.Below(2) == 0;
      init(nullptr, keyed, script.Below(2) == 0);
    } else if (choice <= 2) {
      script.Note(EVP_CIPHER_CTX_set_padding(stream.get(), static_cast<int>(script.Below(2))));
    } else if (choice == 3) {
      CipherCtxPtr copy(EVP_CIPHER_CTX_new());
      script.Note(EVP_CIPHER_CTX_copy(copy.get(), stream.get()));
      CipherUpdate(script, stream.get());
      stream = std::move(copy);
    } else if (choice == 4) {
      const int status = EVP_CipherFinal_ex(stream.get(), out.data(), &written);
      script.Note(status, out.data(), written);
      if (script.Below(4) != 0) init(nullptr, true, true);
    } else if (choice == 5) {
      const Bytes in = script.Data(16 * script.Below(256));
      script.Note(EVP_Cipher(stream.get(), out.data(), in.data(), in.size()), out.data(),
                  in.size());
    } else {
      CipherUpdate(script, stream.get());
    }
    script.Note(EVP_CIPHER_CTX_get_updated_iv(stream.get(), out.data(), 16), out.data(), 16);
    script.Note(EVP_CIPHER_CTX_get_original_iv(stream.get(), out.data(), 16), out.data(), 16);
  }
  return script.log;
}

std::vector<Observed> RunMacScript(const Context& context, uint32_t seed) {
  Script script(seed);
  const MacPtr mac(EVP_MAC_fetch(context.get(), "HMAC", nullptr));
  MacCtxPtr stream(EVP_MAC_CTX_new(mac.get()));
  for (int step = 0; step < 25; ++step) {
    Bytes key = script.Data(script.Below(150));
    std::string digest = std::array{"SHA1", "sha-1", "SHA1", "SHA256", "RIPEMD160", "nonesuch"}
        [step == 0 ? 0 : script.Below(6)];
    const OSSL_PARAM params[] = {
        OSSL_PARAM_octet_string(OSSL_MAC_PARAM_KEY, key.data(), key.size()),
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), digest.size()),
        OSSL_PARAM_END};
    const OSSL_PARAM* const some = &params[step == 0 ? 1 : script.Below(3)];
    if (const size_t choice = step == 0 ? 0 : script.Below(20); choice <= 1) {
      script.Note(EVP_MAC_init(stream.get(), key.data(), key.size(), some));
    } else if (choice <= 3) {
      script.Note(EVP_MAC_init(stream.get(), nullptr, 0, choice == 2 ? nullptr : some));
    } else if (choice == 4) {
      script.Note(EVP_MAC_CTX_set_params(stream.get(), some));
    } else if (choice == 5) {
      stream.reset(EVP_MAC_CTX_dup(stream.get()));
    } else if (choice <= 9) {
      Bytes out(64);
      size_t written = 0;
      const int status =
          EVP_MAC_final(stream.get(), out.data(), &written, choice == 6 ? 10 : out.size());
      script.Note(status, out.data(), written);
      if (script.Below(4) != 0) script.Note(EVP_MAC_init(stream.get(), nullptr, 0, nullptr));
    } else {
      const Bytes in = script.Piece();
      script.Note(EVP_MAC_update(stream.get(), in.data(), in.size()));
    }
    script.Note(static_cast<int>(EVP_MAC_CTX_get_mac_size(stream.get())));
  }
  return script.log;
}

class StreamsTest : public ProviderFixture {
 protected:
  // Used returns where an algorithm's updates ran during `work`.
  Split Used(const std::string& algorithm, const std::function<void()>& work) const {
    const Split before = ours_.counts(algorithm);
    work();
    return ours_.counts(algorithm) - before;
  }

  void ExpectScriptsAgree(const std::string& algorithm, decltype(RunCipherScript)* run) const {
    const Context never = Context::With({{"offload", "never"}});
    const uint32_t scripts = kSanitized ? 30 : 200;
    const Split used = Used(algorithm, [&] {
      for (uint32_t seed = 0; seed < scripts; ++seed) {
        const std::vector<Observed> expected = run(stock_, seed);
        ASSERT_EQ(run(ours_, seed), expected) << "seed " << seed;
        ASSERT_EQ(run(never, seed), expected) << "seed " << seed;
      }
    });
    EXPECT_GT(used.device, scripts);
  }

  const Bytes key_ = RandomBytes(16);
};

TEST_P(StreamsTest, RandomCipherCalls) { ExpectScriptsAgree("aes", RunCipherScript); }
TEST_P(StreamsTest, RandomMacCalls) { ExpectScriptsAgree("hmac", RunMacScript); }

TEST_P(StreamsTest, UpdatesOfOneKibOrMoreGoToTheDevice) {
  for (const auto& [size, expected] :
       {std::pair(1008, Split{.cpu = 1}), {1024, {.device = 1}}, {40'000, {.device = 3}}}) {
    const Bytes data = RandomBytes(size);
    for (const bool encrypts : {true, false}) {
      const auto with = [&](const Context& context) {
        return Aes(context, "CBC", encrypts, false, key_, key_.data(), data);
      };
      EXPECT_EQ(Used("aes", [&] { EXPECT_EQ(with(ours_), with(stock_)); }), expected);
    }
    EXPECT_EQ(
        Used("hmac", [&] { EXPECT_EQ(HmacOf(ours_, key_, data), HmacOf(stock_, key_, data)); }),
        expected);
  }
}

TEST_P(StreamsTest, OtherDigestsAndBlockingCallersUnderAutoStayOnTheCpu) {
  const Bytes data = RandomBytes(100'000);
  for (const char* digest :
       {"MD5", "SHA224", "SHA256", "SHA384", "SHA512", "SHA3-256", "SM3", "BLAKE2B-512"}) {
    for (const Bytes& key : {Bytes(), key_, RandomBytes(300)}) {
      const auto check = [&] {
        EXPECT_EQ(HmacOf(ours_, key, data, digest), HmacOf(stock_, key, data, digest));
      };
      EXPECT_EQ(Used("hmac", check), Split{.cpu = 1});
    }
  }
  const Context automatic = Context::With({{"device", GetParam()}, {"deadline_ms", "59004"}});
  EXPECT_EQ(
      Used("aes", [&] { EXPECT_EQ(CbcOf(automatic, key_, data), CbcOf(stock_, key_, data)); }),
      Split{.cpu = OpenSslIsAtLeast(3, 6) ? 0U : 1U});  // From then on it is not gpussl's at all.
  EXPECT_EQ(automatic.Text("devices"), "");
}

TEST_P(StreamsTest, AQueryThatDemandsGpusslStillFindsTheDigest) {
  Bytes mac(20);
  const Bytes data = RandomBytes(2000);
  const MacPtr hmac(EVP_MAC_fetch(ours_.get(), "HMAC", "provider=gpussl"));
  const MacCtxPtr stream(EVP_MAC_CTX_new(hmac.get()));
  char digest[] = "SHA1";
  char query[] = "provider=gpussl";
  const OSSL_PARAM params[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 4),
                               OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_PROPERTIES, query, 15),
                               OSSL_PARAM_END};
  ASSERT_EQ(EVP_MAC_init(stream.get(), key_.data(), key_.size(), params), 1);
  EXPECT_EQ(Used("hmac", [&] { EVP_MAC_update(stream.get(), data.data(), data.size()); }),
            Split{.device = 1});
  EXPECT_EQ(EVP_MAC_final(stream.get(), mac.data(), nullptr, mac.size()), 1);
  EXPECT_EQ(mac, HmacOf(stock_, key_, data));
}

TEST_P(StreamsTest, TlsRecordsInBothRoles) {
  for (const int version : {TLS1_VERSION, TLS1_1_VERSION, TLS1_2_VERSION}) {
    for (const int variant : {0, 1, 2, 3}) {
      const bool mac_last = variant < 2;
      const auto side = static_cast<TlsPair::Side>(variant % 2);
      const auto peer = static_cast<TlsPair::Side>(1 - side);
      const Split hmac_before = ours_.counts("hmac");
      const Split aes = Used("aes", [&] {
        TlsPair pair(
            side == TlsPair::kClient ? ours_ : stock_, side == TlsPair::kServer ? ours_ : stock_,
            {variant % 2 == 0 ? "AECDH-AES128-SHA" : "AECDH-AES256-SHA", version, mac_last});
        for (const size_t length : {0, 1, 900, 1100, 1105, 16383, 16384}) {
          const Bytes data = RandomBytes(length);
          EXPECT_EQ(pair.Receive(peer, pair.Send(side, data)), data);
          EXPECT_EQ(pair.Receive(side, pair.Send(peer, data)), data);
        }
        Bytes forged = pair.Send(peer, RandomBytes(900));
        forged[forged.size() - 30] ^= 1;
        EXPECT_EQ(pair.Receive(side, forged), std::nullopt);
      });
      // Otherwise libssl takes the default provider's stitched cipher, where the processor has one.
      if (!mac_last) continue;
      EXPECT_EQ(aes.device, 8U);
      EXPECT_EQ((ours_.counts("hmac") - hmac_before).device, 8U);
    }
  }
}

// libssl sets these for MAC-then-encrypt records where there is no stitched cipher.
TEST_P(StreamsTest, ConstantTimeTlsPathsStayWithTheDefaultProvider) {
  const Bytes record = Aes(stock_, "CBC", true, false, key_, key_.data(), Bytes(4096, 7)).value();
  const auto open = [&](const Context& context) {
    unsigned version = TLS1_2_VERSION;
    size_t sizes[] = {20, 4096};
    const OSSL_PARAM tls[] = {OSSL_PARAM_uint(OSSL_CIPHER_PARAM_TLS_VERSION, &version),
                              OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_TLS_MAC_SIZE, &sizes[0]),
                              OSSL_PARAM_END};
    const CipherCtxPtr stream(EVP_CIPHER_CTX_new());
    Bytes data = record;
    int length = 0;
    EVP_DecryptInit_ex2(stream.get(), FetchAes(context, 16, "CBC").get(), key_.data(), key_.data(),
                        nullptr);
    EVP_CIPHER_CTX_set_params(stream.get(), tls);
    EXPECT_EQ(EVP_DecryptUpdate(stream.get(), data.data(), &length, data.data(), 4096), 1);

    char digest[] = "SHA1";
    const OSSL_PARAM params[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 4),
                                 OSSL_PARAM_size_t(OSSL_MAC_PARAM_TLS_DATA_SIZE, &sizes[1]),
                                 OSSL_PARAM_END};
    const MacCtxPtr mac(
        EVP_MAC_CTX_new(MacPtr(EVP_MAC_fetch(context.get(), "HMAC", nullptr)).get()));
    EXPECT_TRUE(EVP_MAC_init(mac.get(), key_.data(), 16, params) == 1 &&
                EVP_MAC_update(mac.get(), key_.data(), 13) == 1 &&
                EVP_MAC_update(mac.get(), data.data(), length) == 1 &&
                EVP_MAC_final(mac.get(), data.data(), nullptr, 20) == 1);
    return data;
  };
  const uint64_t before = ours_.Stat("tls_record", "hmac");
  EXPECT_EQ(Used("aes", [&] { EXPECT_EQ(open(ours_), open(stock_)); }), Split{.cpu = 1});
  EXPECT_EQ(ours_.Stat("tls_record", "hmac"), before + 2);
}

TEST_P(StreamsTest, JobsAndThreadsThroughTheDaemon) {
  DaemonProcess daemon(GetParam());
  daemon.Start();
  const Context client = Context::With(Forced({{"socket", daemon.socket()}, {"device", "99"}}));
  const Bytes data = RandomBytes(kSanitized ? 2000 : 16384);
  constexpr Callers kJobs = {2, 40};
  const auto call = [&](int caller) {
    const Bytes key(16, static_cast<uint8_t>(caller));
    EXPECT_EQ(CbcOf(client, key, data), CbcOf(stock_, key, data));
    EXPECT_EQ(HmacOf(client, key, data), HmacOf(stock_, key, data));
    return false;
  };
  const uint64_t alone = ours_.Stat("1", "aes");
  EXPECT_EQ(Used("aes", [&] { RunCallers({4}, call, [&] { RunCallers(kJobs, call); }); }),
            Split{.device = 84});
  EXPECT_LT(ours_.Stat("1", "aes"), alone + 84) << "no launch was shared";
  EXPECT_EQ(NumberIn(CountersOf(daemon.Status(), "hmac"), "device") >= 84, true) << daemon.Status();
}

GPUSSL_ON_EACH_DEVICE(StreamsTest);

}  // namespace
}  // namespace gpussl::test
