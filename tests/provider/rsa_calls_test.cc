// Random sequences of RSA calls, right and wrong, show the same as with the default provider.
#include <openssl/core_names.h>
#include <openssl/rsa.h>

#include "tests/support/provider_fixture.h"
#include "tests/support/script.h"

namespace gpussl::test {
namespace {

const char* AnyDigest(Script& script) {
  return script.OneOf(
      {"SHA1", "SHA256", "sha-256", "SHA224", "SHA384", "SHA512", "SHA3-224", "nonesuch"});
}

// SetAnything returns whether it tried a label.
bool SetAnything(Script& script, EVP_PKEY_CTX* context) {
  std::string text = AnyDigest(script);
  int number = script.OneOf({0, 20, -1, -2, -3, 500});
  const std::string name = script.OneOf(
      {"digest", "mgf1-digest", "saltlen", "oaep-label", "pad-mode", "pad-mode", "pad-mode"});
  if (name == "pad-mode") {
    text = script.OneOf({"none", "pkcs1", "oaep", "oaep", "pss", "x931", "nonesuch"});
  }
  if (name == "oaep-label") text = script.OneOf({"", "label"});
  OSSL_PARAM list[] = {OSSL_PARAM_utf8_string(name.c_str(), text.data(), text.size()),
                       OSSL_PARAM_END};
  if (name == "saltlen") list[0] = OSSL_PARAM_int(name.c_str(), &number);
  if (name == "oaep-label") list[0].data_type = OSSL_PARAM_OCTET_STRING;
  script.Note(EVP_PKEY_CTX_set_params(context, list));
  return name == "oaep-label";
}

// NoteSettings returns the padding's name.
std::string NoteSettings(Script& script, EVP_PKEY_CTX* context) {
  char texts[3][40] = {};
  OSSL_PARAM list[] = {OSSL_PARAM_utf8_string("pad-mode", texts[0], 39),
                       OSSL_PARAM_utf8_string("digest", texts[1], 39),
                       OSSL_PARAM_utf8_string("mgf1-digest", texts[2], 39), OSSL_PARAM_END};
  script.Note(EVP_PKEY_CTX_get_params(context, list), reinterpret_cast<uint8_t*>(texts),
              sizeof(texts));
  return texts[0];
}

class RsaCallsTest : public ProviderFixture {
 protected:
  RsaCallsTest() {
    const Party sender(stock_, raw_);
    for (const Parameters& parameters :
         std::vector<Parameters>{{},
                                 {{"pad-mode", "oaep"}},
                                 {{"pad-mode", "oaep"}},
                                 {{"pad-mode", "oaep"}, {"digest", "SHA256"}},
                                 {{"pad-mode", "oaep"}, {"mgf1-digest", "SHA256"}},
                                 {{"pad-mode", "oaep"}, {"oaep-label", "label"}}}) {
      ciphertexts_.push_back(sender.Encrypt(RandomBytes(20), parameters).output);
    }
  }

  Bytes AnyInput(Script& script, bool ciphertext) const {
    if (ciphertext && script.Below(4) != 0) return ciphertexts_[script.Below(ciphertexts_.size())];
    return script.Data(script.OneOf<size_t>(
        {0, 20, 20, 32, 32, raw_.bytes() - 11, raw_.bytes(), raw_.bytes() + 1}));
  }

  // Apply gives the call a buffer that may be absent or short.
  void Apply(Script& script, bool repeatable, const auto& call) const {
    Bytes out(raw_.bytes() + 8, 0xa5);
    const size_t shape = script.Below(10);
    size_t length = shape == 0 ? raw_.bytes() - 1 : out.size();
    const int status = call(shape == 1 ? nullptr : out.data(), &length);
    script.Note(status, out.data(), repeatable ? out.size() : 0);
    script.Note(static_cast<int>(length));
  }

  std::vector<Observed> OneShots(const Context& where, uint32_t seed) const {
    constexpr std::pair<decltype(&EVP_PKEY_sign_init), decltype(&EVP_PKEY_sign)> kOperations[] = {
        {EVP_PKEY_decrypt_init, EVP_PKEY_decrypt},
        {EVP_PKEY_sign_init, EVP_PKEY_sign},
        {EVP_PKEY_encrypt_init, EVP_PKEY_encrypt},
        {EVP_PKEY_verify_recover_init, EVP_PKEY_verify_recover}};
    Script script(seed);
    PkeyPtr key = raw_.Import(where.get(), script.Below(8) == 0 ? "RSA-PSS" : "RSA");
    PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(where.get(), key.get(), nullptr));
    size_t begun = 0;
    bool labelled = false;
    for (int step = 0; step < 12; ++step) {
      if (const size_t choice = step == 0 ? 0 : script.Below(16); choice == 0) {
        begun = script.OneOf<size_t>({0, 0, 0, 1, 1, 2, 3});
        script.Note(kOperations[begun].first(context.get()));
        if (begun == 0 && script.Below(2) == 0) {
          script.Note(EVP_PKEY_CTX_set_rsa_padding(context.get(), RSA_PKCS1_OAEP_PADDING));
        }
      } else if (choice <= 5) {
        labelled |= SetAnything(script, context.get());
      } else if (choice == 6) {
        key.reset();  // The context has its own reference.
      } else if (choice == 7) {
        // OpenSSL 3.0 shares a label between copies, and frees it twice.
        if (labelled) continue;
        PkeyCtxPtr copy(EVP_PKEY_CTX_dup(context.get()));
        script.Note(copy ? 1 : 0);
        if (copy) context = std::move(copy);
      } else {
        const size_t called = script.Below(12) == 0 ? script.Below(4) : begun;
        const Bytes in = AnyInput(script, called == 0);
        const bool repeatable = NoteSettings(script, context.get()) != "pss" && called != 2;
        Apply(script, repeatable, [&](uint8_t* out, size_t* length) {
          return kOperations[called].second(context.get(), out, length, in.data(), in.size());
        });
      }
    }
    return script.log;
  }

  std::vector<Observed> DigestSigns(const Context& where, uint32_t seed) const {
    Script script(seed);
    const PkeyPtr key = raw_.Import(where.get());
    MdCtxPtr stream(EVP_MD_CTX_new());
    const auto init = [&](const char* digest, EVP_PKEY* with) {
      const int status =
          EVP_DigestSignInit_ex(stream.get(), nullptr, digest, where.get(), nullptr, with, nullptr);
      script.Note(status);
      return status == 1;
    };
    bool usable = init(AnyDigest(script), key.get());
    for (int step = 0; step < 10 && usable; ++step) {
      EVP_PKEY_CTX* const signer = EVP_MD_CTX_get_pkey_ctx(stream.get());
      const Bytes in = script.Data(script.Below(200));
      if (const size_t choice = script.Below(10); choice == 0) {
        usable = script.Below(2) == 0 ? init(nullptr, nullptr) : init(AnyDigest(script), key.get());
      } else if (choice <= 2) {
        SetAnything(script, signer);
      } else if (choice == 3) {
        MdCtxPtr copy(EVP_MD_CTX_new());
        script.Note(EVP_MD_CTX_copy_ex(copy.get(), stream.get()));
        stream = std::move(copy);
      } else if (choice <= 6) {
        script.Note(EVP_DigestSignUpdate(stream.get(), in.data(), in.size()));
      } else {
        Apply(script, NoteSettings(script, signer) != "pss", [&](uint8_t* out, size_t* length) {
          return choice == 7 ? EVP_DigestSign(stream.get(), out, length, in.data(), in.size())
                             : EVP_DigestSignFinal(stream.get(), out, length);
        });
      }
    }
    return script.log;
  }

  void ExpectScriptsAgree(uint32_t scripts, const auto& run) const {
    const Context never = Context::With({{"offload", "never"}});
    const Split before = ours_.counts();
    for (uint32_t seed = 0; seed < 10 * scripts; ++seed) {
      const std::vector<Observed> expected = run(stock_, seed);
      ASSERT_EQ(run(never, seed), expected) << "seed " << seed;
      if (seed < scripts || !on_emulator()) {
        ASSERT_EQ(run(ours_, seed), expected) << "seed " << seed;
      }
    }
    EXPECT_GT((ours_.counts() - before).device, scripts / 4);
  }

  const RawKey& raw_ = RawKey::OfSize(768);
  std::vector<Bytes> ciphertexts_;
};

TEST_P(RsaCallsTest, SigningAndDecryption) {
  ExpectScriptsAgree(kSanitized ? 12 : 60,
                     [this](const Context& where, uint32_t seed) { return OneShots(where, seed); });
}

TEST_P(RsaCallsTest, SigningAStream) {
  ExpectScriptsAgree(kSanitized ? 12 : 60, [this](const Context& where, uint32_t seed) {
    return DigestSigns(where, seed);
  });
}

GPUSSL_ON_EACH_DEVICE(RsaCallsTest);

}  // namespace
}  // namespace gpussl::test
