#include "provider/stock_keymgmt.h"

#include <openssl/evp.h>
#include <openssl/params.h>

#include "batching/common/system/ossl_ptr.h"
#include "provider/dispatch.h"

namespace gpussl {

std::optional<StockKeymgmt> StockKeymgmt::From(const StockAlgorithm& algorithm) {
  const OSSL_DISPATCH* const table = algorithm.table;
  StockKeymgmt stock = {.names = algorithm.names};
  Fill(stock.create_with, table, kKeymgmtNewWith);
  Fill(stock.set_params, table, OSSL_FUNC_KEYMGMT_SET_PARAMS);
  Fill(stock.gen_set_template, table, OSSL_FUNC_KEYMGMT_GEN_SET_TEMPLATE);
  Fill(stock.operation_name, table, OSSL_FUNC_KEYMGMT_QUERY_OPERATION_NAME);
  const bool complete =
      Fill(stock.create, table, OSSL_FUNC_KEYMGMT_NEW) &&
      Fill(stock.free, table, OSSL_FUNC_KEYMGMT_FREE) &&
      Fill(stock.dup, table, OSSL_FUNC_KEYMGMT_DUP) &&
      Fill(stock.has, table, OSSL_FUNC_KEYMGMT_HAS) &&
      Fill(stock.match, table, OSSL_FUNC_KEYMGMT_MATCH) &&
      Fill(stock.validate, table, OSSL_FUNC_KEYMGMT_VALIDATE) &&
      Fill(stock.get_params, table, OSSL_FUNC_KEYMGMT_GET_PARAMS) &&
      Fill(stock.import_key, table, OSSL_FUNC_KEYMGMT_IMPORT) &&
      Fill(stock.export_key, table, OSSL_FUNC_KEYMGMT_EXPORT) &&
      Fill(stock.gen_init, table, OSSL_FUNC_KEYMGMT_GEN_INIT) &&
      Fill(stock.gen_set_params, table, OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS) &&
      Fill(stock.gen_settable_params, table, OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS) &&
      Fill(stock.gen, table, OSSL_FUNC_KEYMGMT_GEN) &&
      Fill(stock.gen_cleanup, table, OSSL_FUNC_KEYMGMT_GEN_CLEANUP);
  return complete ? std::optional(stock) : std::nullopt;
}

bool StockKeymgmt::ImportPublicHalf(void* key, const EVP_PKEY* from) const {
  OSSL_PARAM* exported = nullptr;
  if (EVP_PKEY_todata(from, EVP_PKEY_PUBLIC_KEY, &exported) != 1) return false;
  const OsslPtr<OSSL_PARAM, OSSL_PARAM_free> params(exported);
  return params && import_key(key, EVP_PKEY_PUBLIC_KEY, params.get()) == 1;
}

}  // namespace gpussl
