#include "provider/rsa/keymgmt.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/rsa.h>

#include "provider/encoders.h"
#include "provider/key_generation.h"
#include "provider/rsa/key_data.h"
#include "provider/rsa/method.h"
#include "provider/rsa/references.h"

namespace gpussl {
namespace {

bool IsRsa(const StockAlgorithm& stock) {
  return stock.name() == "RSA" || stock.name() == "RSA-PSS";
}

KeyOrigin OriginOf(const Instance& instance) {
  return {instance.routing, instance.default_context};
}

KeyData Hooked(KeyData key, const KeyOrigin& origin) {
  if (key) HookKey(RsaOf(key.get()), origin);
  return key;
}

KeyData NewHooked(const StockKeymgmt& stock, const KeyOrigin& origin) {
  return Hooked(stock.Own(stock.create(origin.stock_context)), origin);
}

void* New(const StockKeymgmt& stock, void* provider_context) {
  return NewHooked(stock, OriginOf(Instance::From(provider_context))).release();
}

// The parameters can make this the program's own legacy key, which is left as it is.
void* NewWith(const StockKeymgmt& stock, void* provider_context, const OSSL_PARAM params[]) {
  const KeyOrigin origin = OriginOf(Instance::From(provider_context));
  KeyData key = stock.Own(stock.create_with(origin.stock_context, params));
  if (key && RSA_get0_n(RsaOf(key.get())) != nullptr) return key.release();
  return Hooked(std::move(key), origin).release();
}

int Import(const StockKeymgmt& stock, void* key, int selection, const OSSL_PARAM numbers[]) {
  if (IsHeldRsa(key)) return 0;
  KeyState* const state = key != nullptr ? StateOfHookedKey(RsaOf(key)) : nullptr;
  if (state != nullptr) state->Forget();
  const int status = stock.import_key(key, selection, numbers);
  const OSSL_PARAM* const d = OSSL_PARAM_locate_const(numbers, OSSL_PKEY_PARAM_RSA_D);
  if (status == 1 && state != nullptr && d != nullptr && CRYPTO_secure_allocated(d->data) == 1) {
    state->Lock(RsaOf(key));
  }
  return status;
}

// The default provider's dup refuses a key with another method, so this exports and imports.
void* Dup(const StockKeymgmt& stock, const void* key, int selection) {
  const KeyState* const state = StateOfHookedKey(RsaOf(key));
  if (state == nullptr) return stock.dup(key, selection);
  if ((selection & OSSL_KEYMGMT_SELECT_KEYPAIR) == 0) return nullptr;

  KeyData copy = NewHooked(stock, state->origin());
  struct Destination {
    const StockKeymgmt* stock;
    void* key;
    int parts;
  } destination = {&stock, copy.get(), selection | OSSL_KEYMGMT_SELECT_OTHER_PARAMETERS};
  const auto receive = [](const OSSL_PARAM numbers[], void* where) {
    const Destination& to = *static_cast<Destination*>(where);
    return Guard<Import, int, const StockKeymgmt&>(*to.stock, to.key, to.parts, numbers);
  };
  const bool empty = RSA_get0_n(RsaOf(key)) == nullptr;
  if (!copy || (!empty && stock.export_key(const_cast<void*>(key), destination.parts, receive,
                                           &destination) != 1)) {
    return nullptr;
  }
  if (HasPrivate(selection) && IsHeldRsa(key)) HoldRsaLike(copy.get(), key);
  return copy.release();
}

// Only a provider's own decoders call this.
void* Load(const StockKeymgmt& stock, const void* object, size_t size) {
  if (size != sizeof(KeyToLoad)) return nullptr;
  const auto& loaded = *static_cast<const KeyToLoad*>(object);
  KeyData key = NewHooked(stock, OriginOf(*loaded.instance));
  return key && HoldRsa(stock, key.get(), loaded) ? key.release() : nullptr;
}

void* Adopt(const StockKeymgmt& stock, Instance& instance, KeyData key) {
  if (!CanHookKey(RsaOf(key.get()))) return key.release();
  // A key that has been used caches values, and a change of method leaves them dangling.
  KeyData fresh = stock.Own(stock.dup(key.get(), OSSL_KEYMGMT_SELECT_ALL));
  return Hooked(std::move(fresh), OriginOf(instance)).release();
}

void* GenInit(const StockKeymgmt& stock, void* provider_context, int selection,
              const OSSL_PARAM params[]) {
  return NewGenerator(stock, Adopt, provider_context, selection, params);
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptRsaKeymgmt(const StockAlgorithm& algorithm, void* stock_context) {
  if (!IsRsa(algorithm)) return {};
  const std::optional<StockKeymgmt> found = StockKeymgmt::From(algorithm);
  if (!found || !KeyDataIsRsa(*found, stock_context)) return {};
  const StockKeymgmt& stock = *found;
  const std::vector<OSSL_DISPATCH> table = Override(
      algorithm.table,
      {KeyEntry<OSSL_FUNC_keymgmt_new_fn, New>(stock, OSSL_FUNC_KEYMGMT_NEW),
       KeyEntry<KeymgmtNewWithFn, NewWith>(stock, kKeymgmtNewWith),
       KeyEntry<OSSL_FUNC_keymgmt_import_fn, Import>(stock, OSSL_FUNC_KEYMGMT_IMPORT),
       KeyEntry<OSSL_FUNC_keymgmt_export_fn, ExportRsa>(stock, OSSL_FUNC_KEYMGMT_EXPORT),
       KeyEntry<OSSL_FUNC_keymgmt_load_fn, Load>(stock, OSSL_FUNC_KEYMGMT_LOAD),
       KeyEntry<OSSL_FUNC_keymgmt_has_fn, RsaHas>(stock, OSSL_FUNC_KEYMGMT_HAS),
       KeyEntry<OSSL_FUNC_keymgmt_validate_fn, ValidateRsa>(stock, OSSL_FUNC_KEYMGMT_VALIDATE),
       KeyEntry<OSSL_FUNC_keymgmt_dup_fn, Dup>(stock, OSSL_FUNC_KEYMGMT_DUP),
       KeyEntry<OSSL_FUNC_keymgmt_gen_init_fn, GenInit>(stock, OSSL_FUNC_KEYMGMT_GEN_INIT),
       {OSSL_FUNC_KEYMGMT_GEN_SET_TEMPLATE, nullptr}});
  return WithGeneration(table, stock);
}

std::vector<OSSL_DISPATCH> AdaptRsaEncoder(const StockAlgorithm& stock, void* /*stock_context*/) {
  if (!IsRsa(stock)) return {};
  return AdaptEncoder<&Stock::rsa_encoders, RsaToEncode>(stock.table);
}

}  // namespace gpussl
