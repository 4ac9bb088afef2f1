// The default provider's functions that gpussl calls.
#pragma once

#include <openssl/core_dispatch.h>

#include <array>

#include "batching/common/system/ossl_heap.h"

namespace gpussl {

using AnyFunction = void (*)();

// For one key size.
struct StockCipher {
  OSSL_FUNC_cipher_newctx_fn* create;
  OSSL_FUNC_cipher_freectx_fn* destroy;
  OSSL_FUNC_cipher_dupctx_fn* copy;
  OSSL_FUNC_cipher_encrypt_init_fn* init[2];  // To decrypt, and to encrypt.
  OSSL_FUNC_cipher_update_fn* update;
  OSSL_FUNC_cipher_final_fn* finish;
  OSSL_FUNC_cipher_cipher_fn* blocks;
  OSSL_FUNC_cipher_get_ctx_params_fn* get;
  OSSL_FUNC_cipher_set_ctx_params_fn* set;
};

// `init_with_object` exists from OpenSSL 3.5.
struct StockMac {
  OSSL_FUNC_mac_newctx_fn* create;
  OSSL_FUNC_mac_freectx_fn* destroy;
  OSSL_FUNC_mac_dupctx_fn* copy;
  OSSL_FUNC_mac_init_fn* init;
  int (*init_with_object)(void* context, void* key, const OSSL_PARAM* params);
  OSSL_FUNC_mac_update_fn* update;
  OSSL_FUNC_mac_final_fn* finish;
  OSSL_FUNC_mac_get_ctx_params_fn* get;
  OSSL_FUNC_mac_set_ctx_params_fn* set;
};

// For one kind of RSA key. `create_with` exists from OpenSSL 4.0.
struct StockKeymgmt {
  OSSL_FUNC_keymgmt_new_fn* create;
  void* (*create_with)(void* provider_context, const OSSL_PARAM* params);
  OSSL_FUNC_keymgmt_free_fn* free;
  OSSL_FUNC_keymgmt_dup_fn* dup;
  OSSL_FUNC_keymgmt_has_fn* has;
  OSSL_FUNC_keymgmt_validate_fn* validate;
  OSSL_FUNC_keymgmt_import_fn* import_key;
  OSSL_FUNC_keymgmt_export_fn* export_key;
  OSSL_FUNC_keymgmt_gen_init_fn* gen_init;
  OSSL_FUNC_keymgmt_gen_set_params_fn* gen_set_params;
  OSSL_FUNC_keymgmt_gen_settable_params_fn* gen_settable_params;
  OSSL_FUNC_keymgmt_gen_fn* gen;
  OSSL_FUNC_keymgmt_gen_cleanup_fn* gen_cleanup;
};

// The functions are found when an algorithm is first fetched. Where workers share OpenSSL's heap,
// only one of them sees that happen, so the findings are kept there.
struct Stock : InOpenSslHeap {
  // The first call is when the provider is loaded.
  static Stock& Get() {
    static Stock* const stock = new Stock();
    return *stock;
  }

  std::array<StockKeymgmt, 2> keymgmt;  // RSA and RSA-PSS.
  OSSL_FUNC_signature_newctx_fn* new_signature;
  const OSSL_DISPATCH* rsa_cipher;
  std::array<StockCipher, 3> cbc;  // By key size.
  StockMac hmac;

  // The targets of relay.h's stand-ins. An algorithm that finds its list full is not offered.
  std::array<AnyFunction, 256> constructors;  // Of ciphers, MACs, KDFs and encoders.
  std::array<AnyFunction, 8> secret_key_importers, secret_key_generators;
  std::array<AnyFunction, 48> encoders;
};

}  // namespace gpussl
