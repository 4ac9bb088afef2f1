#include "batching/schemes/evp_key.h"

#include <openssl/core_names.h>

#include <algorithm>
#include <stdexcept>

#include "batching/common/system/private_context.h"

namespace gpussl {
namespace {

PkeyPtr Decode(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info) {
  PkeyPtr key(EVP_PKCS82PKEY_ex(&info, PrivateContext(), nullptr));
  if (!key) throw std::invalid_argument("it is damaged");
  const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), key.get(), nullptr));
  if (!context) throw std::bad_alloc();
  if (EVP_PKEY_private_check(context.get()) != 1 || EVP_PKEY_pairwise_check(context.get()) != 1) {
    throw std::invalid_argument("it is damaged: its halves do not match");
  }
  if (scheme.curve != nullptr) {
    EVP_PKEY_set_utf8_string_param(key.get(), OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                   OSSL_PKEY_EC_POINT_CONVERSION_FORMAT_UNCOMPRESSED);
  }
  return key;
}

std::vector<uint8_t> PublicInfoOf(const EVP_PKEY* key) {
  uint8_t* der = nullptr;
  const int size = i2d_PUBKEY(key, &der);
  const std::unique_ptr<uint8_t, void (*)(uint8_t*)> owner(der,
                                                           [](uint8_t* p) { OPENSSL_free(p); });
  if (size <= 0) throw std::bad_alloc();
  return {der, der + size};
}

}  // namespace

EvpKey::EvpKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info)
    : EvpKey(scheme, Decode(scheme, info)) {}

EvpKey::EvpKey(const Scheme& scheme, PkeyPtr key)
    : PrivateKey(UsualKind(scheme), PublicInfoOf(key.get())), key_(std::move(key)) {}

PrivateKey::Result EvpKey::SignWhole(std::span<const uint8_t> message, const OSSL_PARAM* parameters,
                                     std::span<uint8_t> output) const {
  const MdCtxPtr context(EVP_MD_CTX_new());
  if (!context) throw std::bad_alloc();
  static constexpr uint8_t kNothing = 0;  // OpenSSL takes a null message for an absent one.
  size_t size = output.size();
  const bool done =
      EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, PrivateContext(), nullptr, key(),
                            parameters) == 1 &&
      EVP_DigestSign(context.get(), output.data(), &size,
                     message.empty() ? &kNothing : message.data(), message.size()) == 1;
  return done ? Result{Outcome::kDone, size} : Result{Outcome::kBadInput};
}

}  // namespace gpussl
