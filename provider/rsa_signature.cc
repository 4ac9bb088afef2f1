#include "provider/rsa_signature.h"

#include "batching/common/system/text.h"
#include "provider/dispatch.h"
#include "provider/instance.h"

namespace gpussl {
namespace {

OSSL_FUNC_signature_newctx_fn* stock_new_signature = nullptr;

void* NewSignature(void* provider_context, const char* query) {
  void* const stock_context = Instance::From(provider_context).default_context;
  return stock_new_signature(stock_context,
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
    result += bare == "provider=gpussl" ? "-provider" : clause;
  });
  return result;
}

std::vector<OSSL_DISPATCH> AdaptRsaSignature(std::string_view name, const OSSL_DISPATCH* stock,
                                             void* /*stock_context*/) {
  // From OpenSSL 3.4 there are also names such as RSA-SHA256, which share one constructor.
  if (name != "RSA" && !name.starts_with("RSA-")) return {};
  auto* const create = Find<OSSL_FUNC_signature_newctx_fn>(stock, OSSL_FUNC_SIGNATURE_NEWCTX);
  if (stock_new_signature == nullptr) stock_new_signature = create;
  if (create == nullptr || create != stock_new_signature) return {};
  return Override(stock,
                  {Entry<OSSL_FUNC_signature_newctx_fn, NewSignature>(OSSL_FUNC_SIGNATURE_NEWCTX)});
}

}  // namespace gpussl
