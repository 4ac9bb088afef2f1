// The default provider's functions that gpussl calls.
#pragma once

#include <openssl/core_dispatch.h>

#include <array>
#include <atomic>

#include "batching/common/system/ossl_heap.h"
#include "provider/stock_keymgmt.h"

namespace gpussl {

using AnyFunction = void (*)();

inline constexpr size_t kMostKeyTypes = 12;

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

// The functions are found when an algorithm is first fetched. Where workers share OpenSSL's heap,
// only one of them sees that happen, so the findings are kept there.
struct Stock : InOpenSslHeap {
  // The first call is when the provider is loaded.
  static Stock& Get() {
    static Stock* const stock = new Stock();
    return *stock;
  }

  OSSL_FUNC_signature_newctx_fn* new_signature;
  const OSSL_DISPATCH* rsa_cipher;
  std::array<StockCipher, 3> cbc;  // By key size.
  StockMac hmac;
  std::array<std::atomic<OSSL_CALLBACK*>, 3> conversions;         // What legacy_half.h has learnt.
  std::array<std::atomic<bool>, kMostKeyTypes> has_been_wrapped;  // By the place in `keymgmt`.

  // The targets of relay.h's stand-ins. An algorithm that finds its list full is not offered.
  std::array<AnyFunction, 256> constructors;  // Of ciphers, MACs, KDFs, KEMs and encoders.
  std::array<AnyFunction, 8> secret_key_importers, secret_key_generators;
  std::array<AnyFunction, 48> rsa_encoders;
  std::array<AnyFunction, 80> wrapped_encoders;
  std::array<StockKeymgmt, kMostKeyTypes> keymgmt;
  std::array<StockAlgorithm, 32> signatures;  // Of wrapped keys.
};

}  // namespace gpussl
