// Owning pointers to OpenSSL's objects.
#pragma once

#include <openssl/bn.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <memory>

namespace gpussl {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const noexcept { Free(object); }
};

template <typename T, auto Free>
using OsslPtr = std::unique_ptr<T, FreeWith<Free>>;

using LibCtxPtr = OsslPtr<OSSL_LIB_CTX, OSSL_LIB_CTX_free>;
using PkeyPtr = OsslPtr<EVP_PKEY, EVP_PKEY_free>;
using PkeyCtxPtr = OsslPtr<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;
using MdPtr = OsslPtr<EVP_MD, EVP_MD_free>;
using MdCtxPtr = OsslPtr<EVP_MD_CTX, EVP_MD_CTX_free>;
// Every BIGNUM is wiped on release, so no caller has to judge which are secret.
using BignumPtr = OsslPtr<BIGNUM, BN_clear_free>;

}  // namespace gpussl
