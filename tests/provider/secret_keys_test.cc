// EVP_SKEY, however it is made, gives the results that it gives without gpussl.
#include <dlfcn.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>

#include "provider/version.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/streams.h"

namespace gpussl::test {
namespace {

// These suites also run on a newer OpenSSL than that of their headers.
template <typename R, typename... Args>
R Call(const char* function, Args... args) {
  return reinterpret_cast<R (*)(Args...)>(dlsym(RTLD_DEFAULT, function))(args...);
}

using SecretKey = std::shared_ptr<void>;
using Maker = std::function<void*(const Context&, const char* type)>;

constexpr size_t kKeyBytes = 32;
constexpr void* kNone = nullptr;

class SecretKeysTest : public ProviderFixture {
 protected:
  void* Import(const Context& context, const char* type) const {
    return Call<void*>("EVP_SKEY_import_raw_key", context.get(), type, secret_.data(), kKeyBytes,
                       kNone);
  }

  void* Derive(const Context& context, const char* type, const char* name) {
    const OsslPtr<EVP_KDF, EVP_KDF_free> kdf(EVP_KDF_fetch(context.get(), name, nullptr));
    const OsslPtr<EVP_KDF_CTX, EVP_KDF_CTX_free> deriver(EVP_KDF_CTX_new(kdf.get()));
    char digest[] = "SHA256";
    const OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, digest, 6),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, secret_.data(), kKeyBytes),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PASSWORD, secret_.data(), kKeyBytes),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SALT, secret_.data(), kKeyBytes), OSSL_PARAM_END};
    return Call<void*>("EVP_KDF_derive_SKEY", deriver.get(), kNone, type, kNone, kKeyBytes,
                       &params[0]);
  }

  void* Exchange(const Context& context, const char* type) const {
    const PkeyPtr key(EVP_PKEY_new_raw_private_key_ex(context.get(), "X25519", nullptr,
                                                      secret_.data(), kKeyBytes));
    const PkeyCtxPtr exchange(EVP_PKEY_CTX_new_from_pkey(context.get(), key.get(), nullptr));
    Require(EVP_PKEY_derive_init(exchange.get()) == 1 &&
                EVP_PKEY_derive_set_peer(exchange.get(), key.get()) == 1,
            "starting a key exchange");
    return Call<void*>("EVP_PKEY_derive_SKEY", exchange.get(), kNone, type, kNone, kKeyBytes,
                       kNone);
  }

  // ResultsOf has the output of several ciphers. It throws if one refuses the key.
  std::vector<Bytes> ResultsOf(const Context& context, const Maker& make) const {
    const auto own = [&](const char* type) {
      void* const key = make(context, type);
      Require(key != nullptr, "making a key");
      return SecretKey(key, [](void* each) { Call<void>("EVP_SKEY_free", each); });
    };
    std::vector<Bytes> results;
    for (const std::string name : {"AES-256-CBC", "AES-256-CTR", "AES-256-GCM", "ChaCha20"}) {
      const CipherPtr cipher(EVP_CIPHER_fetch(context.get(), name.c_str(), nullptr));
      const CipherCtxPtr stream(EVP_CIPHER_CTX_new());
      const SecretKey key = own(name.starts_with("AES") ? "AES" : "GENERIC-SECRET");
      const auto iv_bytes = static_cast<size_t>(EVP_CIPHER_get_iv_length(cipher.get()));
      int written = 0;
      Require(Call<int>("EVP_CipherInit_SKEY", stream.get(), cipher.get(), key.get(), data_.data(),
                        iv_bytes, 1, kNone) == 1 &&
                  EVP_CipherUpdate(stream.get(), results.emplace_back(data_.size()).data(),
                                   &written, data_.data(), static_cast<int>(data_.size())) == 1,
              name);
    }
    return results;
  }

  void ExpectSameByDefaultAndOnTheDevice(const Maker& make) const {
    const std::vector<Bytes> expected = ResultsOf(stock_, make);
    EXPECT_EQ(ResultsOf(automatic_, make), expected);
    const Split before = ours_.counts("aes");
    EXPECT_EQ(ResultsOf(ours_, make), expected);
    EXPECT_EQ(ours_.counts("aes") - before, Split{.device = 1});
  }

  const Context automatic_ = Context::With({{"device", GetParam()}});

 private:
  Bytes secret_ = RandomBytes(kKeyBytes);
  const Bytes data_ = RandomBytes(2048);
};

TEST_P(SecretKeysTest, ImportedKeys) {
  if (!OpenSslIsAtLeast(3, 5)) GTEST_SKIP() << "needs OpenSSL 3.5";
  ExpectSameByDefaultAndOnTheDevice(
      [&](const Context& context, const char* type) { return Import(context, type); });
}

TEST_P(SecretKeysTest, KeysFromAKdf) {
  if (!OpenSslIsAtLeast(3, 6)) GTEST_SKIP() << "needs OpenSSL 3.6";
  for (const char* name : {"HKDF", "PBKDF2", "SSKDF"}) {
    ExpectSameByDefaultAndOnTheDevice(
        [&](const Context& context, const char* type) { return Derive(context, type, name); });
  }
}

TEST_P(SecretKeysTest, KeysFromAKeyExchange) {
  if (!OpenSslIsAtLeast(3, 6)) GTEST_SKIP() << "needs OpenSSL 3.6";
  const Maker make = [&](const Context& context, const char* type) {
    return Exchange(context, type);
  };
  EXPECT_EQ(ResultsOf(automatic_, make), ResultsOf(stock_, make));
}

GPUSSL_ON_EACH_DEVICE(SecretKeysTest);

}  // namespace
}  // namespace gpussl::test
