#include "provider/secret_keys.h"

#include "provider/dispatch.h"
#include "provider/relay.h"
#include "provider/version.h"

namespace gpussl {
namespace {

constexpr int kSecretKeyImport = 2;
constexpr int kSecretKeyGenerate = 4;

}  // namespace

std::vector<OSSL_DISPATCH> PassThrough(const OSSL_DISPATCH* stock, int constructor) {
  if (!OpenSslIsAtLeast(3, 5)) return {};
  const OSSL_DISPATCH relay = PlainRelay::For(stock, constructor);
  return relay.function != nullptr ? Override(stock, {relay}) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptSecretKeys(std::string_view /*name*/, const OSSL_DISPATCH* stock,
                                           void* /*stock_context*/) {
  return Override(stock, {Relay<256, 8, int, const OSSL_PARAM*>::For(stock, kSecretKeyImport),
                          Relay<264, 8, const OSSL_PARAM*>::For(stock, kSecretKeyGenerate)});
}

}  // namespace gpussl
