// The default provider's management of one kind of key.
#pragma once

#include <openssl/core_dispatch.h>

#include <memory>
#include <optional>

#include "provider/adapter.h"

namespace gpussl {

// Functions that are newer than OpenSSL 3.0's headers.
inline constexpr int kKeymgmtGenGetParams = 15;
inline constexpr int kKeymgmtGenGettableParams = 16;
inline constexpr int kKeymgmtNewWith = 17;
using KeymgmtNewWithFn = void*(void* provider_context, const OSSL_PARAM* params);

using KeyData = std::unique_ptr<void, OSSL_FUNC_keymgmt_free_fn*>;

struct StockKeymgmt {
  // From returns nothing if the table lacks a function that every kind of key has.
  static std::optional<StockKeymgmt> From(const StockAlgorithm& algorithm);
  bool operator==(const StockKeymgmt& other) const { return names == other.names; }

  [[nodiscard]] KeyData Own(void* key) const { return {key, free}; }
  // ImportPublicHalf copies into `key` all that is public of another provider's.
  [[nodiscard]] bool ImportPublicHalf(void* key, const EVP_PKEY* from) const;

  const char* names;
  OSSL_FUNC_keymgmt_new_fn* create;
  OSSL_FUNC_keymgmt_free_fn* free;
  OSSL_FUNC_keymgmt_dup_fn* dup;
  OSSL_FUNC_keymgmt_has_fn* has;
  OSSL_FUNC_keymgmt_match_fn* match;
  OSSL_FUNC_keymgmt_validate_fn* validate;
  OSSL_FUNC_keymgmt_get_params_fn* get_params;
  OSSL_FUNC_keymgmt_import_fn* import_key;
  OSSL_FUNC_keymgmt_export_fn* export_key;
  OSSL_FUNC_keymgmt_gen_init_fn* gen_init;
  OSSL_FUNC_keymgmt_gen_set_params_fn* gen_set_params;
  OSSL_FUNC_keymgmt_gen_settable_params_fn* gen_settable_params;
  OSSL_FUNC_keymgmt_gen_fn* gen;
  OSSL_FUNC_keymgmt_gen_cleanup_fn* gen_cleanup;
  // These may be null.
  KeymgmtNewWithFn* create_with;
  OSSL_FUNC_keymgmt_set_params_fn* set_params;
  OSSL_FUNC_keymgmt_gen_set_template_fn* gen_set_template;
  OSSL_FUNC_keymgmt_query_operation_name_fn* operation_name;
};

constexpr bool HasPrivate(int selection) {
  return (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0;
}

constexpr int WithPublicForPrivate(int selection) {
  return (selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY) | OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
}

}  // namespace gpussl
