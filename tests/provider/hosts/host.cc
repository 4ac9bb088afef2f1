#include "tests/provider/hosts/host.h"

#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "tests/support/streams.h"

namespace gpussl::test::host {
namespace {

void Ask(OSSL_PARAM* request) {
  const auto ask = [](OSSL_PROVIDER* provider, void* params) {
    return OSSL_PROVIDER_get_params(provider, static_cast<OSSL_PARAM*>(params));
  };
  OSSL_PROVIDER_do_all(nullptr, ask, request);
}

const uint8_t kZeros[16 << 10] = {};

}  // namespace

void LoadConfiguration() {
  Require(OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, nullptr) == 1, "loading the configuration");
}

std::string Stats() {
  std::string text(8192, '\0');
  OSSL_PARAM request[] = {OSSL_PARAM_utf8_string("stats", text.data(), text.size() - 1),
                          OSSL_PARAM_END};
  Ask(request);
  text.resize(text.find('\0'));
  return text;
}

uint64_t Count(const char* name) {
  uint64_t count = 0;
  OSSL_PARAM request[] = {OSSL_PARAM_uint64(name, &count), OSSL_PARAM_END};
  Ask(request);
  return count;
}

void Signer::SignOnDevice() const {
  for (const uint64_t before = Count("rsa.device"); Count("rsa.device") == before;) Sign();
}

Bytes EncryptRecord() {
  Bytes output(sizeof(kZeros));
  int written = 0;
  const CipherCtxPtr cipher(EVP_CIPHER_CTX_new());
  Require(EVP_EncryptInit_ex2(cipher.get(), EVP_aes_128_cbc(), kZeros, kZeros, nullptr) == 1 &&
              EVP_EncryptUpdate(cipher.get(), output.data(), &written, kZeros, sizeof(kZeros)) == 1,
          "encrypting");
  return output;
}

Bytes AuthenticateRecord() {
  Bytes output(20);
  Require(EVP_Q_mac(nullptr, "HMAC", nullptr, "SHA1", nullptr, kZeros, 16, kZeros, sizeof(kZeros),
                    output.data(), output.size(), nullptr) != nullptr,
          "authenticating");
  return output;
}

void InChild(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = 0;
  Require(waitpid(child, &status, 0) == child && status == 0, "a child");
}

}  // namespace gpussl::test::host

int main(int argc, char** argv) {
  namespace host = gpussl::test::host;
  alarm(300);  // A hang is a failure too.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  host::Scenarios all;
  for (const auto part : {host::SandboxScenarios, host::MemoryScenarios, host::ThreadScenarios,
                          host::DescriptorScenarios, host::LegacyScenarios}) {
    all.merge(part());
  }
  all.at(argc == 2 ? argv[1] : "")();
  std::cout << host::Stats() << '\n';
}
