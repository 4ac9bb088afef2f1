// A program that uses RSA_sign and its kin.
#include <openssl/err.h>
#include <openssl/rsa.h>

#include "tests/provider/hosts/host.h"

namespace gpussl::test::host {
namespace {

using RsaPtr = OsslPtr<RSA, RSA_free>;

void Generate(RSA* key) {
  const BignumPtr e = ToNumber({1, 0, 1});
  Require(RSA_generate_key_ex(key, 512, e.get(), nullptr) == 1, "generating");
}

void SignAndVerify(RSA* key, RSA* verifier = nullptr) {
  const Bytes digest = RandomBytes(20);
  Bytes signature(RSA_size(key));
  unsigned size = 0;
  Require(RSA_sign(NID_sha1, digest.data(), 20, signature.data(), &size, key) == 1 &&
              RSA_verify(NID_sha1, digest.data(), 20, signature.data(), size,
                         verifier != nullptr ? verifier : key) == 1,
          "signing");
}

void SetNumbersOf(RSA* to, const RSA* from) {
  RSA_set0_key(to, BN_dup(RSA_get0_n(from)), BN_dup(RSA_get0_e(from)), BN_dup(RSA_get0_d(from)));
  RSA_set0_factors(to, BN_dup(RSA_get0_p(from)), BN_dup(RSA_get0_q(from)));
  RSA_set0_crt_params(to, BN_dup(RSA_get0_dmp1(from)), BN_dup(RSA_get0_dmq1(from)),
                      BN_dup(RSA_get0_iqmp(from)));
}

// With legacy_api on, seven of these operations are for the device.
void UseTheLegacyApi() {
  LoadConfiguration();
  const RsaPtr key(RSA_new());
  const RsaPtr other(RSA_new());
  Generate(key.get());
  Generate(other.get());
  const PkeyPtr wrapped(EVP_PKEY_new());
  EVP_PKEY_set1_RSA(wrapped.get(), key.get());
  const PkeyPtr copy(EVP_PKEY_dup(wrapped.get()));
  SignAndVerify(RsaPtr(EVP_PKEY_get1_RSA(copy.get())).get());

  const Context apart = Context::Stock();
  Require(PkeyPtr(EVP_PKEY_dup(RawKey::OfSize(512).Import(apart.get()).get())) != nullptr,
          "copying a key of another context");

  int own = 0;
  RSA_set_ex_data(key.get(), 0, &own);
  SignAndVerify(key.get());
  for (const int padding : {RSA_PKCS1_PADDING, RSA_PKCS1_OAEP_PADDING}) {
    const uint8_t secret[] = {1, 2, 3};
    Bytes block(64);
    Require(RSA_public_encrypt(3, secret, block.data(), key.get(), padding) == 64 &&
                RSA_private_decrypt(64, block.data(), block.data(), key.get(), padding) == 3 &&
                std::equal(secret, secret + 3, block.begin()),
            "decrypting");
  }
  Bytes block(64, 1);
  Require(RSA_private_decrypt(64, block.data(), block.data(), key.get(), RSA_PKCS1_OAEP_PADDING) ==
                  -1 &&
              ERR_GET_REASON(ERR_get_error()) == RSA_R_OAEP_DECODING_ERROR &&
              ERR_GET_REASON(ERR_get_error()) == RSA_R_PADDING_CHECK_FAILED && ERR_get_error() == 0,
          "refusing bad padding");
  Require(RSA_get_ex_data(key.get(), 0) == &own && RSA_check_key(key.get()) == 1,
          "checking the key");

  // A key's numbers may change. OpenSSL's own caches would not follow, but the device must.
  const RsaPtr changing(RSA_new());
  for (RSA* numbers : {key.get(), other.get()}) {
    SetNumbersOf(changing.get(), numbers);
    if (Count("rsa.device") != 0) SignAndVerify(changing.get(), numbers);
  }

  // A method of the program's own, made from OpenSSL's, keeps its keys.
  static int calls = 0;
  const OsslPtr<RSA_METHOD, RSA_meth_free> method(RSA_meth_dup(RSA_PKCS1_OpenSSL()));
  RSA_meth_set_mod_exp(
      method.get(), [](BIGNUM* result, const BIGNUM* input, RSA* rsa, BN_CTX* context) {
        ++calls;
        return RSA_meth_get_mod_exp(RSA_PKCS1_OpenSSL())(result, input, rsa, context);
      });
  const RsaPtr foreign(RSA_new());
  RSA_set_method(foreign.get(), method.get());
  SetNumbersOf(foreign.get(), key.get());
  SignAndVerify(foreign.get());
  Require(calls == 1, "using the program's method");
}

}  // namespace

Scenarios LegacyScenarios() { return {{"legacy", UseTheLegacyApi}}; }

}  // namespace gpussl::test::host
