#include "provider/legacy_half.h"

#include <openssl/ec.h>
#include <openssl/params.h>
#include <openssl/proverr.h>
#include <openssl/rsa.h>

#include <algorithm>

#include "batching/common/system/ossl_ptr.h"
#include "provider/dispatch.h"
#include "provider/stock.h"

namespace gpussl {
namespace {

// Programs can ask for no other kind in its legacy form.
constexpr int kLegacyTypes[] = {EVP_PKEY_RSA, EVP_PKEY_RSA_PSS, EVP_PKEY_EC};
static_assert(std::size(kLegacyTypes) == std::tuple_size_v<decltype(Stock::conversions)>);

// While this thread converts a key in order to learn, this is where the finding goes.
thread_local std::atomic<OSSL_CALLBACK*>* lesson = nullptr;

template <auto kFailure, typename... Args>
auto Refuse(Args... /*unused*/) noexcept {
  ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_A_PRIVATE_KEY,
                 "only the gpussl daemon has this key, and OpenSSL's legacy API cannot reach it");
  return kFailure;
}

const RSA_METHOD* RefusingRsaMethod() {
  static const RSA_METHOD* const method = [] {
    auto* const made = static_cast<RSA_METHOD*>(NotNull(RSA_meth_dup(RSA_PKCS1_OpenSSL())));
    RSA_meth_set_priv_enc(made, Refuse<-1>);
    RSA_meth_set_priv_dec(made, Refuse<-1>);
    return made;
  }();
  return method;
}

const EC_KEY_METHOD* RefusingEcMethod() {
  static const EC_KEY_METHOD* const method = [] {
    auto* const made = static_cast<EC_KEY_METHOD*>(NotNull(EC_KEY_METHOD_new(EC_KEY_OpenSSL())));
    EC_KEY_METHOD_set_sign(made, Refuse<0>, Refuse<0>, Refuse<static_cast<ECDSA_SIG*>(nullptr)>);
    EC_KEY_METHOD_set_compute_key(made, Refuse<0>);
    return made;
  }();
  return method;
}

// Programs do not check the private number for null either. This one is negative, and longer than
// any key's, so that neither OpenSSL nor OpenSSH will write it.
BignumPtr NoPrivateNumber() {
  BignumPtr number(BN_new());
  if (!number || BN_set_bit(number.get(), OPENSSL_RSA_MAX_MODULUS_BITS + 8) != 1) {
    throw std::bad_alloc();
  }
  BN_set_negative(number.get(), 1);
  return number;
}

bool Disarm(RSA* key) {
  BignumPtr number = NoPrivateNumber();
  if (RSA_set_method(key, RefusingRsaMethod()) != 1 ||
      RSA_set0_key(key, nullptr, nullptr, number.get()) != 1) {
    return false;
  }
  std::ignore = number.release();
  return true;
}

bool Disarm(EC_KEY* key) {
  return EC_KEY_set_method(key, RefusingEcMethod()) == 1 &&
         EC_KEY_set_private_key(key, NoPrivateNumber().get()) == 1;
}

}  // namespace

void PrepareLegacyHalves() {
  RefusingRsaMethod();
  RefusingEcMethod();
}

void LearnConversion(const EVP_PKEY* public_key, OSSL_LIB_CTX* context, const char* query) {
  const int* const type = std::ranges::find(kLegacyTypes, EVP_PKEY_get_base_id(public_key));
  if (type == std::end(kLegacyTypes)) return;
  std::atomic<OSSL_CALLBACK*>& known = Stock::Get().conversions[type - kLegacyTypes];
  if (known != nullptr) return;

  const ErrorsHidden hidden;
  OSSL_PARAM* exported = nullptr;
  EVP_PKEY_todata(public_key, EVP_PKEY_PUBLIC_KEY, &exported);
  const OsslPtr<OSSL_PARAM, OSSL_PARAM_free> params(exported);
  const PkeyCtxPtr maker(
      EVP_PKEY_CTX_new_from_name(context, EVP_PKEY_get0_type_name(public_key), query));
  EVP_PKEY* made = nullptr;
  if (!params || !maker || EVP_PKEY_fromdata_init(maker.get()) != 1 ||
      EVP_PKEY_fromdata(maker.get(), &made, EVP_PKEY_PUBLIC_KEY, params.get()) != 1) {
    return;
  }
  const PkeyPtr ours(made);
  lesson = &known;
  if (*type == EVP_PKEY_EC) {
    EVP_PKEY_get0_EC_KEY(ours.get());
  } else {
    EVP_PKEY_get0_RSA(ours.get());
  }
  lesson = nullptr;
}

bool IsConversion(OSSL_CALLBACK* give) {
  if (lesson != nullptr) *lesson = give;
  return std::ranges::any_of(Stock::Get().conversions,
                             [give](const auto& known) { return known == give; });
}

// The receiver of a conversion is an EVP_PKEY_CTX around the legacy key.
int ConvertPublicHalf(const StockKeymgmt& stock, void* key, OSSL_CALLBACK* give, void* receiver) {
  if (stock.export_key(key, EVP_PKEY_PUBLIC_KEY, give, receiver) != 1) return 0;
  const EVP_PKEY* const legacy = EVP_PKEY_CTX_get0_pkey(static_cast<EVP_PKEY_CTX*>(receiver));
  const bool disarmed = EVP_PKEY_get_base_id(legacy) == EVP_PKEY_EC
                            ? Disarm(const_cast<EC_KEY*>(EVP_PKEY_get0_EC_KEY(legacy)))
                            : Disarm(const_cast<RSA*>(EVP_PKEY_get0_RSA(legacy)));
  return disarmed ? 1 : 0;
}

}  // namespace gpussl
