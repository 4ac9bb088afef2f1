#include "provider/rsa/references.h"

#include <openssl/proverr.h>

#include "provider/instance.h"
#include "provider/legacy_half.h"
#include "provider/rsa/held_method.h"
#include "provider/rsa/key_data.h"
#include "provider/rsa/method.h"

namespace gpussl {
namespace {

const HeldState* HeldStateOf(const void* key) {
  const KeyState* const state = key != nullptr ? StateOfHookedKey(RsaOf(key)) : nullptr;
  return state != nullptr ? state->held() : nullptr;
}

// HeldPartOf returns null unless `selection` includes what only the daemon has.
const HeldState* HeldPartOf(const void* key, int selection) {
  return HasPrivate(selection) ? HeldStateOf(key) : nullptr;
}

bool IsOddAndAboveOne(const BIGNUM* number) {
  return BN_is_odd(number) == 1 && BN_cmp(number, BN_value_one()) > 0;
}

}  // namespace

bool IsHeldRsa(const void* key) { return HeldStateOf(key) != nullptr; }

bool HoldRsa(const StockKeymgmt& stock, void* key, const KeyToLoad& loaded) {
  if (!stock.ImportPublicHalf(key, loaded.public_key)) return false;
  const BIGNUM* const n = RSA_get0_n(RsaOf(key));
  const BIGNUM* const e = RSA_get0_e(RsaOf(key));
  KeyState* const state = StateOfHookedKey(RsaOf(key));
  if (state == nullptr) return RefuseReference("an engine handles RSA");
  if (!IsOddAndAboveOne(n) || !IsOddAndAboveOne(e) || BN_cmp(e, n) >= 0) {
    return RefuseReference("it is damaged");
  }
  state->Hold(loaded.reference->tag(), RsaOf(key));
  LearnConversion(loaded.public_key, loaded.instance->core.context(), "provider=gpussl");
  return true;
}

void HoldRsaLike(void* copy, const void* original) {
  KeyState* const state = StateOfHookedKey(RsaOf(copy));
  if (state == nullptr) throw std::runtime_error("an engine has taken RSA over");
  const HeldState& held = *HeldStateOf(original);
  state->Hold(held.handle.tag(), RsaOf(copy));
}

// The default provider's encoders would fail on a held key too, with an error about ASN.1.
const void* RsaToEncode(const void* key, int selection) {
  const HeldState* const held = HeldPartOf(key, selection);
  if (held == nullptr) return key;
  held->handle.RefuseExport();
  return nullptr;
}

int RsaHas(const StockKeymgmt& stock, const void* key, int selection) {
  const bool is_elsewhere = HeldPartOf(key, selection) != nullptr;
  return stock.has(key, is_elsewhere ? WithPublicForPrivate(selection) : selection);
}

int ValidateRsa(const StockKeymgmt& stock, const void* key, int selection, int depth) {
  if (HeldPartOf(key, selection) == nullptr) return stock.validate(key, selection, depth);
  const bool valid = stock.validate(key, WithPublicForPrivate(selection), depth) == 1 &&
                     IsPairedWithDaemon(RsaOf(const_cast<void*>(key)));
  return valid ? 1 : 0;
}

// The refusal also makes OpenSSL come back to gpussl after trying another provider's signature.
int ExportRsa(const StockKeymgmt& stock, void* key, int selection, OSSL_CALLBACK* give,
              void* receiver) {
  const bool converts = IsConversion(give);
  const HeldState* const held = HeldPartOf(key, selection);
  if (held == nullptr) return stock.export_key(key, selection, give, receiver);
  if (converts) return ConvertPublicHalf(stock, key, give, receiver);
  held->handle.RefuseExport();
  return 0;
}

}  // namespace gpussl
