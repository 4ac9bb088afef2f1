#include "batching/schemes/rsa/soundness.h"

#include <openssl/core_names.h>

#include <stdexcept>
#include <string>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl {
namespace {

void Require(bool holds, const char* otherwise) {
  if (holds) return;
  throw std::invalid_argument(std::string("its numbers do not fit each other (") + otherwise + ")");
}

// It returns null if the key has no such number.
BignumPtr NumberOf(const EVP_PKEY* key, const char* name) {
  BIGNUM* number = nullptr;
  if (EVP_PKEY_get_bn_param(key, name, &number) == 1) BN_set_flags(number, BN_FLG_CONSTTIME);
  return BignumPtr(number);
}

BignumPtr NewNumber() {
  BignumPtr number(BN_secure_new());
  if (!number) throw std::bad_alloc();
  BN_set_flags(number.get(), BN_FLG_CONSTTIME);
  return number;
}

void RequireSoundPrime(const BIGNUM* prime, const BIGNUM* exponent, const BIGNUM* d,
                       const BIGNUM* e, BN_CTX* scratch) {
  const BignumPtr order = NewNumber(), base = NewNumber(), result = NewNumber();
  Require(BN_is_odd(prime) == 1 && BN_sub(order.get(), prime, BN_value_one()) == 1 &&
              BN_set_word(base.get(), 2) == 1 &&
              BN_mod_exp(result.get(), base.get(), order.get(), prime, scratch) == 1 &&
              BN_is_one(result.get()) == 1,
          "a factor is not prime");
  Require(BN_mod_mul(result.get(), d, e, order.get(), scratch) == 1 && BN_is_one(result.get()) == 1,
          "d is not the inverse of e");
  Require(BN_mod(result.get(), d, order.get(), scratch) == 1 && BN_cmp(result.get(), exponent) == 0,
          "a factor's exponent does not match d");
}

}  // namespace

void RequireSoundIfRsa(const EVP_PKEY* key) {
  if (EVP_PKEY_is_a(key, "RSA") != 1 && EVP_PKEY_is_a(key, "RSA-PSS") != 1) return;
  if (NumberOf(key, OSSL_PKEY_PARAM_RSA_FACTOR3)) {
    const PkeyCtxPtr context(EVP_PKEY_CTX_new(const_cast<EVP_PKEY*>(key), nullptr));
    return Require(context && EVP_PKEY_pairwise_check(context.get()) == 1, "OpenSSL's check fails");
  }
  const BignumPtr n = NumberOf(key, OSSL_PKEY_PARAM_RSA_N);
  const BignumPtr e = NumberOf(key, OSSL_PKEY_PARAM_RSA_E);
  const BignumPtr d = NumberOf(key, OSSL_PKEY_PARAM_RSA_D);
  const BignumPtr p = NumberOf(key, OSSL_PKEY_PARAM_RSA_FACTOR1);
  const BignumPtr q = NumberOf(key, OSSL_PKEY_PARAM_RSA_FACTOR2);
  const BignumPtr dp = NumberOf(key, OSSL_PKEY_PARAM_RSA_EXPONENT1);
  const BignumPtr dq = NumberOf(key, OSSL_PKEY_PARAM_RSA_EXPONENT2);
  const BignumPtr q_inverse = NumberOf(key, OSSL_PKEY_PARAM_RSA_COEFFICIENT1);
  Require(n && e && d && p && q && dp && dq && q_inverse, "one is missing");
  Require(BN_cmp(e.get(), BN_value_one()) > 0 && BN_cmp(e.get(), n.get()) < 0, "e is out of range");

  const OsslPtr<BN_CTX, BN_CTX_free> scratch(BN_CTX_secure_new());
  if (!scratch) throw std::bad_alloc();
  const BignumPtr result = NewNumber();
  Require(BN_mul(result.get(), p.get(), q.get(), scratch.get()) == 1 &&
              BN_cmp(result.get(), n.get()) == 0,
          "n is not p times q");
  RequireSoundPrime(p.get(), dp.get(), d.get(), e.get(), scratch.get());
  RequireSoundPrime(q.get(), dq.get(), d.get(), e.get(), scratch.get());
  Require(BN_cmp(q_inverse.get(), p.get()) < 0 &&
              BN_mod_mul(result.get(), q.get(), q_inverse.get(), p.get(), scratch.get()) == 1 &&
              BN_is_one(result.get()) == 1,
          "the coefficient is not the inverse of q");
}

}  // namespace gpussl
