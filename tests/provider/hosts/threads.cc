// Programs that cancel threads, end their main thread, and expect calls on no other.
#include <openssl/rand.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <thread>

#include "tests/provider/hosts/host.h"
#include "tests/support/callers.h"
#include "tests/support/waiting.h"

namespace gpussl::test::host {
namespace {

void RunUntilCancelled(std::function<void()> body) {
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    pthread_testcancel();
    return nullptr;
  };
  pthread_t thread = {};
  void* result = nullptr;
  Require(pthread_create(&thread, nullptr, run, &body) == 0 && pthread_join(thread, &result) == 0 &&
              result == PTHREAD_CANCELED,
          "cancelling a thread");
}

void Cancel() {
  const Signer signer;
  RandomBytes(1);  // Seeding is a cancellation point of OpenSSL's own.
  RunUntilCancelled([&] {
    pthread_cancel(pthread_self());
    signer.Sign();
    EncryptRecord();
    AuthenticateRecord();
  });
  // The program's own code, called from within the provider.
  RunUntilCancelled([] {
    const PkeyCtxPtr generator(EVP_PKEY_CTX_new_from_name(nullptr, "RSA", nullptr));
    EVP_PKEY_keygen_init(generator.get());
    EVP_PKEY_CTX_set_cb(generator.get(), [](EVP_PKEY_CTX* /*context*/) {
      pthread_cancel(pthread_self());
      pthread_testcancel();
      return 1;
    });
    EVP_PKEY* key = nullptr;
    EVP_PKEY_generate(generator.get(), &key);
  });
  Job job([&] { signer.Sign(); });
  const bool finished = job.Step();
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state);
  Require(state == PTHREAD_CANCEL_ENABLE, "letting the loop be cancelled while its job is paused");
  if (!finished) job.Finish();
}

// The device's threads leave with the last caller, and come back for the next.
void EndTheMainThread() {
  static const Signer* signer = nullptr;
  const ptrdiff_t threads = CountEntries("/proc/self/task");
  std::thread([] { (signer = new Signer)->Sign(); }).join();
  Require(Eventually([&] { return CountEntries("/proc/self/task") == threads; }),
          "ending the threads");
  signer->Sign();
  std::cout << Stats() << '\n';
  pthread_exit(nullptr);
}

void WatchCallbacks() {
  static const std::thread::id kOwn = std::this_thread::get_id();
  static std::atomic<bool> foreign = false;
  static constexpr auto kNote = [] {
    if (std::this_thread::get_id() != kOwn) foreign = true;
  };
  Require(
      CRYPTO_set_mem_functions(
          [](size_t size, const char*, int) { return kNote(), std::malloc(size); },
          [](void* old, size_t size, const char*, int) { return kNote(), std::realloc(old, size); },
          [](void* old, const char*, int) { kNote(), std::free(old); }) == 1,
      "setting the allocator");
  static const RAND_METHOD kRandom = {.bytes = [](unsigned char* out, int size) {
    kNote();
    return getrandom(out, size, 0) == size ? 1 : 0;
  }};
  RAND_set_rand_method(&kRandom);
  Signer().Sign();
  EncryptRecord();
  Require(!foreign, "calling the program's functions on its own threads alone");
}

}  // namespace

Scenarios ThreadScenarios() {
  return {{"cancel", Cancel}, {"main-ends", EndTheMainThread}, {"callbacks", WatchCallbacks}};
}

}  // namespace gpussl::test::host
