// An ordinary threaded OpenSSL program. It signs with many threads and prints its rate.
//
// Nothing in it selects gpussl: OPENSSL_CONF does. Only the last two columns know of the provider.
//
//   OPENSSL_CONF=build/openssl.cnf build/examples/sign_threads 2048 64 3
#include <openssl/evp.h>
#include <openssl/params.h>
#include <openssl/provider.h>
#include <openssl/rsa.h>

#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Digest = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
using Seconds = std::chrono::duration<double>;

constexpr unsigned char kMessage[] = "a message to sign";

// SignUntilStopped returns false if a signature could not be made, or the last one is wrong.
bool SignUntilStopped(EVP_PKEY* key, const std::stop_token& stop, std::atomic<uint64_t>& done) {
  const Digest prepared(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const Digest digest(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::vector<unsigned char> signature(EVP_PKEY_get_size(key));
  if (EVP_DigestSignInit(prepared.get(), nullptr, EVP_sha256(), nullptr, key) != 1) return false;
  do {
    size_t length = signature.size();
    if (EVP_MD_CTX_copy_ex(digest.get(), prepared.get()) != 1 ||
        EVP_DigestSign(digest.get(), signature.data(), &length, kMessage, sizeof(kMessage)) != 1) {
      return false;
    }
    ++done;
  } while (!stop.stop_requested());
  return EVP_MD_CTX_reset(digest.get()) == 1 &&
         EVP_DigestVerifyInit(digest.get(), nullptr, EVP_sha256(), nullptr, key) == 1 &&
         EVP_DigestVerify(digest.get(), signature.data(), signature.size(), kMessage,
                          sizeof(kMessage)) == 1;
}

// PrintCounters prints where the work ran, if `provider` is one that says.
int PrintCounters(OSSL_PROVIDER* provider, void* /*unused*/) {
  uint64_t device = 0;
  uint64_t cpu = 0;
  OSSL_PARAM counters[] = {OSSL_PARAM_uint64("rsa.device", &device),
                           OSSL_PARAM_uint64("rsa.cpu", &cpu), OSSL_PARAM_END};
  if (OSSL_PROVIDER_get_params(provider, counters) == 1 && OSSL_PARAM_modified(counters) == 1) {
    std::printf("   device %" PRIu64 ", CPU %" PRIu64, device, cpu);
  }
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const auto argument = [&](int i, double absent) {
    return i < argc ? std::strtod(argv[i], nullptr) : absent;
  };
  const auto bits = static_cast<int>(argument(1, 2048));
  const auto threads = static_cast<int>(argument(2, 64));
  const Seconds measured(argument(3, 3));
  const Seconds warm_up(argument(4, 0));
  if (argc > 5 || bits < 512 || threads < 1 || measured.count() <= 0) {
    std::fputs("usage: sign_threads [BITS [THREADS [SECONDS [WARM_UP_SECONDS]]]]\n", stderr);
    return 2;
  }
  const Key key(EVP_RSA_gen(bits), EVP_PKEY_free);

  std::atomic<uint64_t> done = 0;
  std::atomic<bool> failed = !key;
  std::stop_source stop;
  std::vector<std::jthread> signers;
  for (int i = 0; key && i < threads; ++i) {
    signers.emplace_back([&] {
      if (!SignUntilStopped(key.get(), stop.get_token(), done)) failed = true;
    });
  }
  std::this_thread::sleep_for(warm_up);
  const uint64_t before = done;
  const auto start = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(measured);
  const double rate = static_cast<double>(done - before) /
                      Seconds(std::chrono::steady_clock::now() - start).count();
  stop.request_stop();
  signers.clear();

  if (failed) {
    std::fputs("signing failed\n", stderr);
    return 1;
  }
  std::printf("RSA-%d, %3d threads: %8.0f signatures/s", bits, threads, rate);
  OSSL_PROVIDER_do_all(nullptr, PrintCounters, nullptr);
  std::puts("");
}
