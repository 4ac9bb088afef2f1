#include "benchmarks/tls/stopwatches.h"

#include <dlfcn.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include <utility>

namespace gpussl::test {
namespace {

template <auto kOurs, typename... Arguments>
auto Timed(Part part, const char* name, Arguments... arguments) {
  static const auto real = reinterpret_cast<decltype(kOurs)>(dlsym(RTLD_NEXT, name));
  PartTimes* const times = std::exchange(part_times, nullptr);
  if (times == nullptr) return real(arguments...);
  const Time start = Clock::now();
  const auto result = real(arguments...);
  (*times)[part] += Clock::now() - start;
  part_times = times;
  return result;
}

}  // namespace
}  // namespace gpussl::test

#define GPUSSL_TIME(part, name, parameters, ...)                              \
  extern "C" __attribute__((visibility("default"))) int name parameters {     \
    return gpussl::test::Timed<name>(gpussl::test::part, #name, __VA_ARGS__); \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
// clang-format off
GPUSSL_TIME(kRsaPart, EVP_DigestSign, (EVP_MD_CTX* c, uint8_t* s, size_t* l, const uint8_t* m, size_t n), c, s, l, m, n)
GPUSSL_TIME(kRsaPart, EVP_PKEY_decrypt, (EVP_PKEY_CTX* c, uint8_t* s, size_t* l, const uint8_t* m, size_t n), c, s, l, m, n)
GPUSSL_TIME(kKeyExchange, EVP_PKEY_keygen, (EVP_PKEY_CTX* c, EVP_PKEY** k), c, k)
GPUSSL_TIME(kKeyExchange, EVP_PKEY_derive, (EVP_PKEY_CTX* c, uint8_t* k, size_t* l), c, k, l)
GPUSSL_TIME(kHashing, EVP_KDF_derive, (EVP_KDF_CTX* c, uint8_t* k, size_t n, const OSSL_PARAM* p), c, k, n, p)
GPUSSL_TIME(kHashing, EVP_DigestUpdate, (EVP_MD_CTX* c, const void* m, size_t n), c, m, n)
GPUSSL_TIME(kHashing, EVP_DigestFinal_ex, (EVP_MD_CTX* c, uint8_t* d, unsigned* l), c, d, l)
GPUSSL_TIME(kHashing, EVP_DigestSignUpdate, (EVP_MD_CTX* c, const void* m, size_t n), c, m, n)
GPUSSL_TIME(kHashing, EVP_DigestSignFinal, (EVP_MD_CTX* c, uint8_t* d, size_t* l), c, d, l)
GPUSSL_TIME(kCipher, EVP_CipherUpdate, (EVP_CIPHER_CTX* c, uint8_t* o, int* l, const uint8_t* m, int n), c, o, l, m, n)
// clang-format on
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
