// The OpenSSL library context of gpussl's own work.
#pragma once

#include <openssl/crypto.h>

#include <new>

namespace gpussl {

// A context of our own keeps clear of the application's providers and their lifetimes. It is never
// freed, because a scheduler may stop after OPENSSL_cleanup.
inline OSSL_LIB_CTX* PrivateContext() {
  static OSSL_LIB_CTX* const context = OSSL_LIB_CTX_new();
  if (context == nullptr) throw std::bad_alloc();
  return context;
}

}  // namespace gpussl
