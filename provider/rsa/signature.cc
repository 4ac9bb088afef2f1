#include "provider/rsa/signature.h"

#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/queries.h"
#include "provider/stock.h"

namespace gpussl {
namespace {

void* NewSignature(void* provider_context, const char* query) {
  void* const stock_context = Instance::From(provider_context).default_context;
  return Stock::Get().new_signature(stock_context,
                                    query != nullptr ? WithoutGpussl(query).c_str() : nullptr);
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptRsaSignature(const StockAlgorithm& stock, void* /*stock_context*/) {
  // From OpenSSL 3.4 there are also names such as RSA-SHA256, which share one constructor.
  if (stock.name() != "RSA" && !stock.name().starts_with("RSA-")) return {};
  auto* const create = Find<OSSL_FUNC_signature_newctx_fn>(stock.table, OSSL_FUNC_SIGNATURE_NEWCTX);
  auto*& known = Stock::Get().new_signature;
  if (known == nullptr) known = create;
  if (create == nullptr || create != known) return {};
  return Override(stock.table,
                  {Entry<OSSL_FUNC_signature_newctx_fn, NewSignature>(OSSL_FUNC_SIGNATURE_NEWCTX)});
}

}  // namespace gpussl
