// This file alone knows that the default provider's RSA key data is an `RSA*`. That is
// undocumented, so KeyDataIsRsa tests it before any algorithm is offered.
#include "provider/rsa_keymgmt.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/rsa.h>

#include <memory>

#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/relay.h"
#include "provider/rsa_method.h"
#include "provider/stock.h"

namespace gpussl {
namespace {

// From OpenSSL 4.0.
constexpr int kNewWithParameters = 17;

bool FillAll(StockKeymgmt& stock, const OSSL_DISPATCH* table) {
  Fill(stock.create_with, table, kNewWithParameters);
  return Fill(stock.create, table, OSSL_FUNC_KEYMGMT_NEW) &&
         Fill(stock.free, table, OSSL_FUNC_KEYMGMT_FREE) &&
         Fill(stock.dup, table, OSSL_FUNC_KEYMGMT_DUP) &&
         Fill(stock.import_key, table, OSSL_FUNC_KEYMGMT_IMPORT) &&
         Fill(stock.export_key, table, OSSL_FUNC_KEYMGMT_EXPORT) &&
         Fill(stock.gen_init, table, OSSL_FUNC_KEYMGMT_GEN_INIT) &&
         Fill(stock.gen_set_params, table, OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS) &&
         Fill(stock.gen_settable_params, table, OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS) &&
         Fill(stock.gen, table, OSSL_FUNC_KEYMGMT_GEN) &&
         Fill(stock.gen_cleanup, table, OSSL_FUNC_KEYMGMT_GEN_CLEANUP);
}

using KeyData = std::unique_ptr<void, OSSL_FUNC_keymgmt_free_fn*>;

bool KeyDataIsRsa(const StockKeymgmt& stock, void* stock_context) {
  unsigned modulus = 0xc5a1;
  unsigned exponent = 17;
  const OSSL_PARAM numbers[] = {OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_N, &modulus, sizeof(modulus)),
                                OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_E, &exponent, sizeof(exponent)),
                                OSSL_PARAM_END};
  const ErrorsHidden hidden;
  // A shortage of memory must not pass for a failed test, which is final.
  const KeyData key(NotNull(stock.create(stock_context)), stock.free);
  if (stock.import_key(key.get(), OSSL_KEYMGMT_SELECT_PUBLIC_KEY, numbers) != 1)
    throw std::bad_alloc();
  const auto* const rsa = static_cast<const RSA*>(key.get());
  // Comparing the method first follows no pointer from an object of unknown type.
  return RSA_get_method(rsa) == RSA_get_default_method() &&
         BN_is_word(RSA_get0_n(rsa), modulus) == 1 && BN_is_word(RSA_get0_e(rsa), exponent) == 1;
}

void* Hooked(KeyData key, const KeyOrigin& origin) {
  if (key) HookKey(static_cast<RSA*>(key.get()), origin);
  return key.release();
}

KeyOrigin OriginOf(void* provider_context) {
  const Instance& instance = Instance::From(provider_context);
  return {instance.routing, instance.default_context};
}

struct Generator : InOpenSslHeap {
  void* stock;
  KeyOrigin origin;
};

Generator& GeneratorFrom(void* context) { return *static_cast<Generator*>(context); }

enum class Kind : uint8_t { kRsa, kRsaPss };

template <Kind kKind>
class Keymgmt {
 public:
  static std::vector<OSSL_DISPATCH> Adapt(const OSSL_DISPATCH* table, void* stock_context) {
    // Functions of later versions that would be handed our Generator.
    constexpr int kGenGetParams = 15;
    constexpr int kGenGettableParams = 16;
    if (!FillAll(stock(), table) || !KeyDataIsRsa(stock(), stock_context)) return {};
    return Override(
        table,
        {Entry<OSSL_FUNC_keymgmt_new_fn, New>(OSSL_FUNC_KEYMGMT_NEW),
         Entry<void*(void*, const OSSL_PARAM*), NewWith>(kNewWithParameters),
         Entry<OSSL_FUNC_keymgmt_import_fn, Import>(OSSL_FUNC_KEYMGMT_IMPORT),
         Entry<OSSL_FUNC_keymgmt_dup_fn, Dup>(OSSL_FUNC_KEYMGMT_DUP),
         Entry<OSSL_FUNC_keymgmt_gen_init_fn, GenInit>(OSSL_FUNC_KEYMGMT_GEN_INIT),
         Entry<OSSL_FUNC_keymgmt_gen_set_params_fn, GenSetParams>(OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS),
         Entry<OSSL_FUNC_keymgmt_gen_settable_params_fn, GenSettableParams>(
             OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS),
         Entry<OSSL_FUNC_keymgmt_gen_fn, Gen>(OSSL_FUNC_KEYMGMT_GEN),
         Entry<OSSL_FUNC_keymgmt_gen_cleanup_fn, GenCleanup>(OSSL_FUNC_KEYMGMT_GEN_CLEANUP),
         {OSSL_FUNC_KEYMGMT_GEN_SET_TEMPLATE, nullptr},
         {kGenGetParams, nullptr},
         {kGenGettableParams, nullptr},
         // Only a provider's own decoders load keys by reference, and gpussl has none.
         {OSSL_FUNC_KEYMGMT_LOAD, nullptr}});
  }

 private:
  static void* New(void* provider_context) {
    const KeyOrigin origin = OriginOf(provider_context);
    return Hooked(KeyData(stock().create(origin.stock_context), stock().free), origin);
  }

  // The parameters can make this the program's own legacy key, which is left as it is.
  static void* NewWith(void* provider_context, const OSSL_PARAM params[]) {
    const KeyOrigin origin = OriginOf(provider_context);
    KeyData key(stock().create_with(origin.stock_context, params), stock().free);
    if (key && RSA_get0_n(static_cast<RSA*>(key.get())) != nullptr) return key.release();
    return Hooked(std::move(key), origin);
  }

  static int Import(void* key, int selection, const OSSL_PARAM numbers[]) {
    auto* const rsa = static_cast<RSA*>(key);
    KeyState* const state = rsa != nullptr ? StateOfHookedKey(rsa) : nullptr;
    if (state != nullptr) state->Forget();
    const int status = stock().import_key(key, selection, numbers);
    const OSSL_PARAM* const d = OSSL_PARAM_locate_const(numbers, OSSL_PKEY_PARAM_RSA_D);
    if (status == 1 && state != nullptr && d != nullptr && CRYPTO_secure_allocated(d->data) == 1) {
      state->Lock(rsa);
    }
    return status;
  }

  // The default provider's dup refuses a key with another method, so this exports and imports.
  static void* Dup(const void* key, int selection) {
    const KeyState* const state = StateOfHookedKey(static_cast<const RSA*>(key));
    if (state == nullptr) return stock().dup(key, selection);
    if ((selection & OSSL_KEYMGMT_SELECT_KEYPAIR) == 0) return nullptr;

    KeyData copy(Hooked(KeyData(stock().create(state->origin().stock_context), stock().free),
                        state->origin()),
                 stock().free);
    std::pair<void*, int> destination(copy.get(), selection | OSSL_KEYMGMT_SELECT_OTHER_PARAMETERS);
    const auto receive = [](const OSSL_PARAM numbers[], void* to) {
      const auto [into, parts] = *static_cast<decltype(destination)*>(to);
      return Guard<Import, int>(into, parts, numbers);
    };
    const bool empty = RSA_get0_n(static_cast<const RSA*>(key)) == nullptr;
    if (!copy || (!empty && stock().export_key(const_cast<void*>(key), destination.second, receive,
                                               &destination) != 1)) {
      return nullptr;
    }
    return copy.release();
  }

  static void* GenInit(void* provider_context, int selection, const OSSL_PARAM params[]) {
    auto generator =
        std::make_unique<Generator>(Generator{{}, nullptr, OriginOf(provider_context)});
    generator->stock = stock().gen_init(generator->origin.stock_context, selection, params);
    return generator->stock != nullptr ? generator.release() : nullptr;
  }

  static int GenSetParams(void* context, const OSSL_PARAM params[]) {
    return stock().gen_set_params(GeneratorFrom(context).stock, params);
  }

  static const OSSL_PARAM* GenSettableParams(void* context, void* provider_context) {
    return stock().gen_settable_params(context != nullptr ? GeneratorFrom(context).stock : nullptr,
                                       Instance::From(provider_context).default_context);
  }

  static void* Gen(void* context, OSSL_CALLBACK* progress, void* argument) {
    const Generator& generator = GeneratorFrom(context);
    KeyData key(stock().gen(generator.stock, progress, argument), stock().free);
    if (!key || !CanHookKey(static_cast<RSA*>(key.get()))) return key.release();
    // A key that has been used caches values, and a change of method leaves them dangling.
    return Hooked(KeyData(stock().dup(key.get(), OSSL_KEYMGMT_SELECT_ALL), stock().free),
                  generator.origin);
  }

  static void GenCleanup(void* context) {
    const std::unique_ptr<Generator> generator(static_cast<Generator*>(context));
    if (generator) stock().gen_cleanup(generator->stock);
  }

  static StockKeymgmt& stock() { return Stock::Get().keymgmt[static_cast<size_t>(kKind)]; }
};

}  // namespace

RSA* RsaOf(void* key_data) { return static_cast<RSA*>(key_data); }

std::vector<OSSL_DISPATCH> AdaptRsaKeymgmt(std::string_view name, const OSSL_DISPATCH* stock,
                                           void* stock_context) {
  if (name == "RSA") return Keymgmt<Kind::kRsa>::Adapt(stock, stock_context);
  if (name == "RSA-PSS") return Keymgmt<Kind::kRsaPss>::Adapt(stock, stock_context);
  return {};
}

// With no way to import, ours are never chosen for another provider's key.
std::vector<OSSL_DISPATCH> AdaptRsaEncoder(std::string_view name, const OSSL_DISPATCH* stock,
                                           void* /*stock_context*/) {
  if (name != "RSA" && name != "RSA-PSS") return {};
  const OSSL_DISPATCH relay = PlainRelay::For(stock, OSSL_FUNC_ENCODER_NEWCTX);
  if (relay.function == nullptr) return {};
  return Override(stock, {relay,
                          {OSSL_FUNC_ENCODER_IMPORT_OBJECT, nullptr},
                          {OSSL_FUNC_ENCODER_FREE_OBJECT, nullptr}});
}

}  // namespace gpussl
