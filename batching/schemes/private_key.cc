#include "batching/schemes/private_key.h"

#include <openssl/core_names.h>
#include <openssl/rsa.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/private_context.h"

namespace gpussl {
namespace {

using Pkcs8Ptr = OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free>;

// It also runs when an exception passes.
struct StackWiper {
  ~StackWiper() { WipeStack(); }
};

// WithZerosForPrimes returns null unless the key is a private one of RSA that lacks its primes,
// which OpenSSL can use but cannot write.
PkeyPtr WithZerosForPrimes(const EVP_PKEY* key) {
  const auto number = [key](const char* name) {
    BIGNUM* value = nullptr;
    EVP_PKEY_get_bn_param(key, name, &value);
    return BignumPtr(value);
  };
  if (EVP_PKEY_is_a(key, "RSA") != 1 || number(OSSL_PKEY_PARAM_RSA_COEFFICIENT1)) return nullptr;
  BignumPtr all[] = {number(OSSL_PKEY_PARAM_RSA_N), number(OSSL_PKEY_PARAM_RSA_E),
                     number(OSSL_PKEY_PARAM_RSA_D)};
  if (!std::ranges::all_of(all, [](const BignumPtr& each) { return each != nullptr; })) {
    return nullptr;
  }
  const OsslPtr<RSA, RSA_free> rsa(RSA_new());
  PkeyPtr filled(EVP_PKEY_new());
  std::array<BignumPtr, 5> zeros;
  for (BignumPtr& zero : zeros) {
    zero.reset(BN_new());
    if (!zero || !rsa || !filled) throw std::bad_alloc();
  }
  RSA_set0_key(rsa.get(), all[0].release(), all[1].release(), all[2].release());
  RSA_set0_factors(rsa.get(), zeros[0].release(), zeros[1].release());
  RSA_set0_crt_params(rsa.get(), zeros[2].release(), zeros[3].release(), zeros[4].release());
  if (EVP_PKEY_set1_RSA(filled.get(), rsa.get()) != 1) throw std::bad_alloc();
  return filled;
}

}  // namespace

[[gnu::noinline]] void WipeStack() {
  uint8_t below[16 << 10];
  Wipe(below, sizeof(below));
}

PrivateKey::Result PrivateKey::Run(const Request& request, std::span<uint8_t> output) const {
  if (Check(request, /*sign_only=*/false) != Outcome::kDone) return {Outcome::kBadInput};
  const ErrorsHidden hidden;
  const StackWiper wiper;
  return Compute(request, output);
}

std::unique_ptr<PrivateKey> OpenPrivateKey(std::span<const uint8_t> pkcs8) {
  const ErrorsHidden hidden;
  const StackWiper wiper;
  const uint8_t* at = pkcs8.data();
  const Pkcs8Ptr info(d2i_PKCS8_PRIV_KEY_INFO(nullptr, &at, std::ssize(pkcs8)));
  const X509_ALGOR* algorithm = nullptr;
  if (!info || PKCS8_pkey_get0(nullptr, nullptr, nullptr, &algorithm, info.get()) != 1) {
    throw std::invalid_argument("it is damaged");
  }
  const Scheme& scheme = SchemeOf(*algorithm);
  RequireOpenSslFor(scheme);
  return scheme.open(scheme, *info);
}

std::unique_ptr<PrivateKey> OpenPrivateKey(const EVP_PKEY* key) {
  return OpenPrivateKey(Pkcs8Of(key));
}

WipedBytes Pkcs8Of(const EVP_PKEY* key) {
  const ErrorsHidden hidden;
  const StackWiper wiper;
  PkeyPtr changed = WithZerosForPrimes(key);
  if (EVP_PKEY_is_a(key, "EC") == 1) {
    changed.reset(EVP_PKEY_dup(const_cast<EVP_PKEY*>(key)));
    if (changed && EVP_PKEY_get_group_name(key, nullptr, 0, nullptr) == 1) {
      EVP_PKEY_set_utf8_string_param(changed.get(), OSSL_PKEY_PARAM_EC_ENCODING,
                                     OSSL_PKEY_EC_ENCODING_GROUP);
    }
  }
  const Pkcs8Ptr info(EVP_PKEY2PKCS8(changed ? changed.get() : key));
  const int size = info ? i2d_PKCS8_PRIV_KEY_INFO(info.get(), nullptr) : 0;
  if (size <= 0) throw std::invalid_argument("its private half is absent, or cannot be exported");
  WipedBytes der(size);
  uint8_t* at = der.data();
  if (i2d_PKCS8_PRIV_KEY_INFO(info.get(), &at) != size) throw std::bad_alloc();
  return der;
}

PkeyPtr GenerateKey(const Scheme& scheme) {
  RequireOpenSslFor(scheme);
  const ErrorsHidden hidden;
  const StackWiper wiper;
  const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_name(PrivateContext(), scheme.type, nullptr));
  EVP_PKEY* key = nullptr;
  if (!context || EVP_PKEY_keygen_init(context.get()) != 1 ||
      (scheme.curve != nullptr && EVP_PKEY_CTX_set_group_name(context.get(), scheme.curve) != 1) ||
      (scheme.input == InputKind::kBlock &&
       EVP_PKEY_CTX_set_rsa_keygen_bits(context.get(), scheme.bits) != 1) ||
      EVP_PKEY_generate(context.get(), &key) != 1) {
    throw std::invalid_argument("OpenSSL cannot make a key of that kind");
  }
  return PkeyPtr(key);
}

}  // namespace gpussl
