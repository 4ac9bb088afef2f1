// Signatures with parameters, and by the names that newer OpenSSLs have.
#pragma once

#include <dlfcn.h>
#include <openssl/params.h>

#include <vector>

#include "tests/support/key_kinds.h"

namespace gpussl::test {

inline bool OpenSslHas(unsigned long minor) {
  return OpenSSL_version_num() >= (0x300 + minor) << 20;
}

inline OSSL_PARAM Text(const char* name, const char* value) {
  return OSSL_PARAM_construct_utf8_string(name, const_cast<char*>(value), 0);
}
inline OSSL_PARAM Octets(const char* name, const Bytes& value) {
  return OSSL_PARAM_construct_octet_string(name, const_cast<uint8_t*>(value.data()), value.size());
}
inline OSSL_PARAM Number(const char* name, bool value) {
  static int values[] = {0, 1};
  return OSSL_PARAM_construct_int(name, &values[value ? 1 : 0]);
}

struct List : std::vector<OSSL_PARAM> {
  List(std::initializer_list<OSSL_PARAM> params) : vector(params) { push_back(OSSL_PARAM_END); }
};

// How a program of OpenSSL 3.4 or later gives its input to a signature that it has fetched by name.
enum class Given : uint8_t { kDigest, kMessage, kParts };

// The same binary runs on every OpenSSL 3, so it looks for those functions at run time.
template <typename... Args>
int CallNewer(const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(dlsym(RTLD_DEFAULT, name))(args...);
}

inline Observed SignByName(const Party& party, const char* name, Given given, const Bytes& input,
                           const List& params) {
  return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
    const OsslPtr<EVP_SIGNATURE, EVP_SIGNATURE_free> algorithm(
        EVP_SIGNATURE_fetch(party.context, name, party.query));
    const PkeyCtxPtr first(EVP_PKEY_CTX_new_from_pkey(party.context, party.key.get(), nullptr));
    if (CallNewer(given == Given::kDigest ? "EVP_PKEY_sign_init_ex2" : "EVP_PKEY_sign_message_init",
                  first.get(), algorithm.get(), params.data()) != 1) {
      return -100;
    }
    if (given != Given::kParts) {
      return EVP_PKEY_sign(first.get(), output, length, input.data(), input.size());
    }
    const size_t half = input.size() / 2;
    CallNewer("EVP_PKEY_sign_message_update", first.get(), input.data(), half);
    const PkeyCtxPtr second(EVP_PKEY_CTX_dup(first.get()));
    CallNewer("EVP_PKEY_sign_message_update", second.get(), &input[half], input.size() - half);
    return CallNewer("EVP_PKEY_sign_message_final", second.get(), output, length);
  });
}

}  // namespace gpussl::test
