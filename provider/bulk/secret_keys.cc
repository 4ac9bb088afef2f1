#include "provider/bulk/secret_keys.h"

#include "provider/dispatch.h"
#include "provider/relay.h"
#include "provider/version.h"

namespace gpussl {
namespace {

constexpr int kSecretKeyImport = 2;
constexpr int kSecretKeyGenerate = 4;

using Importers = StandIns<&Stock::secret_key_importers, &WithStockContext<int, const OSSL_PARAM*>>;
using Generators = StandIns<&Stock::secret_key_generators, &WithStockContext<const OSSL_PARAM*>>;

bool CanDeriveSecretKeys() { return OpenSslIsAtLeast(3, 6); }

}  // namespace

bool TakesSecretKeys(Offload offload) {
  return offload == Offload::kAlways || !CanDeriveSecretKeys();
}

std::vector<OSSL_DISPATCH> PassThrough(const OSSL_DISPATCH* stock, int constructor) {
  if (!OpenSslIsAtLeast(3, 5)) return {};
  const OSSL_DISPATCH relay = PlainRelay::InPlaceOf(stock, constructor);
  return relay.function != nullptr ? Override(stock, {relay}) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptSecretKeys(const StockAlgorithm& stock, void* /*stock_context*/) {
  return Override(stock.table, {Importers::InPlaceOf(stock.table, kSecretKeyImport),
                                Generators::InPlaceOf(stock.table, kSecretKeyGenerate)});
}

std::vector<OSSL_DISPATCH> AdaptKdf(const StockAlgorithm& stock, void* /*stock_context*/) {
  if (!CanDeriveSecretKeys()) return {};
  return PassThrough(stock.table, OSSL_FUNC_KDF_NEWCTX);
}

}  // namespace gpussl
