// Encoders that write gpussl's keys as they are. The default provider's own would work on a partial
// copy, and its text encoder crashes on one.
#pragma once

#include <vector>

#include "provider/relay.h"

namespace gpussl {

// `kStockKeyOf` takes our key data and a selection. It returns the default provider's key data, or
// null with an error raised if only the daemon has what is selected.
template <auto kStockKeyOf>
int Encode(AnyFunction target, void* context, OSSL_CORE_BIO* out, const void* key,
           const OSSL_PARAM* abstract, int selection, OSSL_PASSPHRASE_CALLBACK* ask, void* asked) {
  const void* const stock_key = key != nullptr ? kStockKeyOf(key, selection) : nullptr;
  if (key != nullptr && stock_key == nullptr) return 0;
  return reinterpret_cast<OSSL_FUNC_encoder_encode_fn*>(target)(context, out, stock_key, abstract,
                                                                selection, ask, asked);
}

// With no way to import, ours are never chosen for another provider's key.
template <auto kTargets, auto kStockKeyOf>
std::vector<OSSL_DISPATCH> AdaptEncoder(const OSSL_DISPATCH* stock) {
  const OSSL_DISPATCH relay = PlainRelay::InPlaceOf(stock, OSSL_FUNC_ENCODER_NEWCTX);
  const OSSL_DISPATCH encode =
      StandIns<kTargets, &Encode<kStockKeyOf>>::InPlaceOf(stock, OSSL_FUNC_ENCODER_ENCODE);
  if (relay.function == nullptr || encode.function == nullptr) return {};
  return Override(stock, {relay,
                          encode,
                          {OSSL_FUNC_ENCODER_IMPORT_OBJECT, nullptr},
                          {OSSL_FUNC_ENCODER_FREE_OBJECT, nullptr}});
}

}  // namespace gpussl
