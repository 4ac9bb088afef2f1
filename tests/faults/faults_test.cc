// A failure at each allocation, each step of a channel and each CUDA call costs no result.
#include <gtest/gtest.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/rsa.h>
#include <sys/wait.h>

#include <future>

#include "batching/calls/daemon/daemon.h"
#include "batching/common/devices/open.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/wide_basis.h"
#include "tests/faults/injection.h"
#include "tests/support/batch.h"
#include "tests/support/callers.h"
#include "tests/support/evp.h"
#include "tests/support/key_holder.h"

extern "C" OSSL_provider_init_fn OSSL_provider_init;  // NOLINT(readability-identifier-naming)

namespace gpussl::test {
namespace {

// Inputs, and what the default provider makes of them.
struct Answers {
  const Context stock = Context::Stock();
  const RawKey& raw = RawKey::OfSize(512);
  const Party party{stock, raw};
  const Bytes key = RandomBytes(16), data = RandomBytes(1024);
  const Bytes signature = party.Sign(key).output, ciphertext = party.Encrypt(key).output;
  const Bytes cbc = Aes(stock, "CBC", true, false, key, key.data(), data).value();
  const Bytes mac = HmacOf(stock, key, data);
};

// An application that has made its contexts. From here on, the default provider alone would
// succeed.
class Application {
 public:
  Application(const Answers& answers, SettingMap settings)
      : answers_(answers), context_(ConfigurationWith(std::move(settings)), OSSL_provider_init) {
    Require(EVP_PKEY_sign_init(signer_.get()) == 1 &&
                EVP_PKEY_decrypt_init(decrypter_.get()) == 1 &&
                EVP_EncryptInit_ex2(cipher_.get(), FetchAes(context_, 16, "CBC").get(),
                                    answers.key.data(), answers.key.data(), nullptr) == 1,
            "setting up");
    char sha1[] = "SHA1";
    const OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, sha1, 4),
                                 OSSL_PARAM_END};
    Require(EVP_MAC_init(mac_.get(), answers.key.data(), 16, digest) == 1, "setting up");
  }

  void Work() {
    const Bytes& data = answers_.data;
    const auto sign = [&](uint8_t* out, size_t* size) {
      return EVP_PKEY_sign(signer_.get(), out, size, answers_.key.data(), 16);
    };
    Expect("signing", answers_.signature, sign);
    Job job([&] {
      Expect("decrypting in a job", answers_.key, [&](uint8_t* out, size_t* size) {
        return EVP_PKEY_decrypt(decrypter_.get(), out, size, answers_.ciphertext.data(), 64);
      });
    });
    if (!job.Step()) job.Finish();
    Expect("encrypting", answers_.cbc, [&](uint8_t* out, size_t* size) {
      int written = 0;
      const int status = EVP_EncryptUpdate(cipher_.get(), out, &written, data.data(), 1024);
      *size = written;
      return status;
    });
    Expect("the MAC", answers_.mac, [&](uint8_t* out, size_t* size) {
      return EVP_MAC_update(mac_.get(), data.data(), 1024) &
             EVP_MAC_final(mac_.get(), out, size, 20);
    });
    Require(wrong_ == nullptr, wrong_ != nullptr ? wrong_ : "");

    const uint64_t on_device =
        context_.counts().device + context_.counts("aes").device + context_.counts("hmac").device;
    Require(HasFailed() || on_device == 4, "using the device when nothing fails");
    const Exposed exposed;
    signer_.reset();
    decrypter_.reset();
    key_.reset();
  }

 private:
  static std::string ConfigurationWith(SettingMap settings) {
    settings.insert({{"module", ""}, {"offload", "always"}, {"deadline_ms", "500"}});
    return Configuration(settings);
  }

  void Expect(const char* what, const Bytes& expected, const auto& call) {
    Bytes output(2048);
    size_t size = output.size();
    const Exposed exposed;
    const bool done = call(output.data(), &size) == 1;
    if (!done || !std::ranges::equal(std::span(output).first(size), expected)) wrong_ = what;
  }

  const Answers& answers_;
  const Context context_;
  PkeyPtr key_ = answers_.raw.Import(context_.get());
  PkeyCtxPtr signer_{EVP_PKEY_CTX_new_from_pkey(context_.get(), key_.get(), nullptr)};
  PkeyCtxPtr decrypter_{EVP_PKEY_CTX_new_from_pkey(context_.get(), key_.get(), nullptr)};
  const CipherCtxPtr cipher_{EVP_CIPHER_CTX_new()};
  const MacCtxPtr mac_{
      EVP_MAC_CTX_new(MacPtr(EVP_MAC_fetch(context_.get(), "HMAC", nullptr)).get())};
  const char* wrong_ = nullptr;
};

class FaultsTest : public testing::Test {
 protected:
  // Each child would otherwise compute these for itself.
  static void SetUpTestSuite() {
    for (int size = 0; size < rsa::kSizes; ++size) {
      rsa::BasisFor(size);
      rsa::WideBasisFor(size);
    }
  }

  void Embedded(const char* device) const { Application(answers_, {{"device", device}}).Work(); }

  // The daemon may end with an error, as long as its client is right.
  static void BesideADaemon(DaemonOptions options, const auto& client) {
    const TemporaryDirectory directory;
    options.sockets = {directory / "socket"};
    std::promise<void> settled;
    std::future<void> has_settled = settled.get_future();
    std::jthread thread([&] {
      std::optional<Daemon> daemon;
      try {
        daemon.emplace(options);
      } catch (const std::exception&) {
      }
      settled.set_value();
      try {
        if (daemon) daemon->Serve();
      } catch (const std::exception&) {
      }
    });
    has_settled.wait();
    const std::shared_ptr<void> stop(nullptr,
                                     [&](void*) { pthread_kill(thread.native_handle(), SIGINT); });
    client(options.sockets[0]);
  }

  void ThroughTheDaemon() const {
    BesideADaemon({.hardware = {{kEmulator}}}, [this](const std::string& socket) {
      Application(answers_, {{"socket", socket}, {"device", "99"}}).Work();
    });
  }

  // A held key has no CPU to fall back on, so a call may fail with an error. None may be wrong.
  void WithAHeldKey() const {
    const DaemonOptions options = {.hardware = {{kEmulator}},
                                   .keys = {holder_.folder()},
                                   .audit_file = holder_.folder() + "/audit"};
    BesideADaemon(options, [&](const std::string& socket) {
      for (const std::string offload : {"never", "always"}) {
        const Context context(Configuration({{"module", ""},
                                             {"socket", socket},
                                             {"offload", offload},
                                             {"deadline_ms", "500"},
                                             {"key_wait_ms", "1000"}}),
                              OSSL_provider_init);
        const PkeyPtr key = LoadKeyFile(context, reference_);
        // The daemon's CPU answers until its device is ready.
        while (!HasFailed() && SignsOrFails(context, key.get()) && offload == "always" &&
               context.counts().device == 0) {
        }
      }
    });
  }

  bool SignsOrFails(const Context& context, EVP_PKEY* key) const {
    const PkeyCtxPtr signer(EVP_PKEY_CTX_new_from_pkey(context.get(), key, nullptr));
    Require(EVP_PKEY_sign_init(signer.get()) == 1, "setting up");
    Bytes output(64);
    size_t size = output.size();
    const bool done = [&] {
      const Exposed exposed;
      return EVP_PKEY_sign(signer.get(), output.data(), &size, answers_.key.data(), 16) == 1;
    }();
    Require(done ? output == answers_.signature : HasFailed() && ERR_peek_error() != 0,
            "signing with a held key");
    return done;
  }

  // The batch API may refuse, and a message may get a status, but none may be wrong.
  void Batch(size_t signatures) const {
    const char* const options[] = {"device=emulator", "offload=always", "pool_mib=1",
                                   "deadline_ms=500", nullptr};
    const Bytes input = Join({answers_.key, answers_.data});
    Bytes output(64 * (1 + signatures));
    std::vector<gpussl_message> messages(1 + signatures);
    std::vector<gpussl_result> results(messages.size());
    messages[0] = {.input_offset = 16,
                   .input_length = 1024,
                   .mac_key_length = 16,
                   .operation = GPUSSL_HMAC_SHA1};
    const gpussl_payload payload = {input.data(),    input.size(),   output.data(),
                                    output.size(),   input.data(),   16,
                                    messages.data(), results.data(), messages.size()};
    const bool submitted = [&] {
      const Exposed exposed;
      gpussl_engine* engine = nullptr;
      if (gpussl_open(options, &engine) != GPUSSL_OK) return false;
      const EnginePtr owner(engine);
      uint32_t key = 0;
      if (gpussl_rsa_import(engine, answers_.party.key.get(), &key) != GPUSSL_OK) return false;
      for (size_t i = 1; i < messages.size(); ++i) {
        messages[i] = {.input_length = 16,
                       .output_offset = 64 * i,
                       .operation = GPUSSL_RSA_SIGN,
                       .padding = GPUSSL_PADDING_PKCS1};
        messages[i].rsa_key = key;
      }
      gpussl_job* job = nullptr;
      if (gpussl_submit(engine, &payload, &job, nullptr) != GPUSSL_OK) return false;
      gpussl_wait(job);
      return true;
    }();
    for (size_t i = 0; i < messages.size(); ++i) {
      const bool done = submitted && results[i].status == GPUSSL_OK;
      const auto got = std::span(output).subspan(64 * i, results[i].length);
      Require(
          done ? std::ranges::equal(got, i == 0 ? answers_.mac : answers_.signature) : HasFailed(),
          "message " + std::to_string(i));
    }
  }

  const Answers answers_;
  const KeyHolder holder_{kNoGpu};
  const std::string reference_ = holder_.Add("www", answers_.raw);
};

TEST_F(FaultsTest, EachAllocation) {
  constexpr size_t kForSeveralLanes = 9;
  EXPECT_GT(ForEachPlace(FaultKind::kAllocation,
                         {[this] { Embedded("emulator"); }, [this] { ThroughTheDaemon(); },
                          [this] { Batch(1); }, [this] { Batch(kForSeveralLanes); },
                          [this] { WithAHeldKey(); }}),
            100);
}

TEST_F(FaultsTest, EachStepOfAChannel) {
  EXPECT_GT(ForEachPlace(FaultKind::kSystemCall,
                         {[this] { ThroughTheDaemon(); }, [this] { Embedded("emulator"); },
                          [this] { WithAHeldKey(); }}),
            20);
}

// The parameter says whether the GPU stays lost. A failed allocation is that of a full GPU.
class CudaFaultsTest : public FaultsTest, public testing::WithParamInterface<bool> {};

TEST_P(CudaFaultsTest, EachCudaCall) {
  // This process must not start CUDA, or its children could not.
  if (fork() == 0) _exit(PciAddressOf(kFirstUsableGpu).empty() ? 1 : 0);
  if (int status = 0; wait(&status) < 0 || status != 0) {
    ASSERT_EQ(std::getenv("GPUSSL_TEST_REQUIRE_GPU"), nullptr);
    GTEST_SKIP() << "needs a GPU";
  }
  LoseGpuAtTheFailure(GetParam());
  const auto scenario = [this] {
    std::atexit([] {
      if (LiveCudaObjects() != 0) _exit(2);  // The schedulers have stopped by now.
    });
    Embedded("auto");
  };
  EXPECT_GT(ForEachPlace(FaultKind::kCuda, {scenario}), 20);
}

INSTANTIATE_TEST_SUITE_P(Gpu, CudaFaultsTest, testing::Bool());

}  // namespace
}  // namespace gpussl::test
