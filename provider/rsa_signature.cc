#include "provider/rsa_signature.h"

#include "batching/common/system/text.h"
#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/stock.h"

namespace gpussl {
namespace {

void* NewSignature(void* provider_context, const char* query) {
  void* const stock_context = Instance::From(provider_context).default_context;
  return Stock::Get().new_signature(stock_context,
                                    query != nullptr ? WithoutGpussl(query).c_str() : nullptr);
}

}  // namespace

std::string WithoutGpussl(std::string_view query) {
  std::string result;
  ForEachPart(query, ',', [&](std::string_view clause) {
    std::string bare = Fold(clause);
    std::erase_if(bare, [](char c) { return c == ' ' || c == '\t' || c == '"' || c == '\''; });
    if (clause.data() != query.data()) result += ',';
    // "-provider" also cancels the same demand in the context's default query.
    const bool demands_offload = bare == "gpussl.offload" || bare == "gpussl.offload=yes";
    result += bare == "provider=gpussl" ? "-provider"
              : demands_offload         ? "-gpussl.offload"
                                        : clause;
  });
  return result;
}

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
