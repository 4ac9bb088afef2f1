#include "provider/rsa/key_data.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/rsa.h>

#include "provider/dispatch.h"

namespace gpussl {

bool KeyDataIsRsa(const StockKeymgmt& stock, void* stock_context) {
  unsigned modulus = 0xc5a1;
  unsigned exponent = 17;
  const OSSL_PARAM numbers[] = {OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_N, &modulus, sizeof(modulus)),
                                OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_E, &exponent, sizeof(exponent)),
                                OSSL_PARAM_END};
  const ErrorsHidden hidden;
  const KeyData key = stock.Own(NotNull(stock.create(stock_context)));
  if (stock.import_key(key.get(), OSSL_KEYMGMT_SELECT_PUBLIC_KEY, numbers) != 1) {
    throw std::bad_alloc();
  }
  const RSA* const rsa = RsaOf(key.get());
  // Comparing the method first follows no pointer from an object of unknown type.
  return RSA_get_method(rsa) == RSA_get_default_method() &&
         BN_is_word(RSA_get0_n(rsa), modulus) == 1 && BN_is_word(RSA_get0_e(rsa), exponent) == 1;
}

}  // namespace gpussl
