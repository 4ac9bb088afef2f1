// This file alone knows that the default provider's RSA key data is an `RSA*`. That is
// undocumented, so KeyDataIsRsa tests it before any algorithm is offered.
#include "provider/rsa_keymgmt.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>
#include <openssl/params.h>
#include <openssl/proverr.h>
#include <openssl/rsa.h>

#include <memory>

#include "batching/keys/reference.h"
#include "provider/dispatch.h"
#include "provider/held_method.h"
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
         Fill(stock.has, table, OSSL_FUNC_KEYMGMT_HAS) &&
         Fill(stock.validate, table, OSSL_FUNC_KEYMGMT_VALIDATE) &&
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

const HeldState* HeldStateOf(const void* key) {
  const KeyState* const state =
      key != nullptr ? StateOfHookedKey(static_cast<const RSA*>(key)) : nullptr;
  return state != nullptr ? state->held() : nullptr;
}

// HeldPartOf returns null unless `selection` includes what only the daemon has.
const HeldState* HeldPartOf(const void* key, int selection) {
  return (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0 ? HeldStateOf(key) : nullptr;
}

int WithPublicForPrivate(int selection) {
  return (selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY) | OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
}

void Hold(void* key, const KeyTag& tag, const KeyShape& shape) {
  KeyState* const state = StateOfHookedKey(RsaOf(key));
  if (state == nullptr) throw std::runtime_error("an engine has taken RSA over");
  state->Hold(tag, shape, RsaOf(key));
}

OsslPtr<OSSL_PARAM, OSSL_PARAM_free> PublicHalfOf(const Reference& reference) {
  const OsslPtr<OSSL_PARAM_BLD, OSSL_PARAM_BLD_free> builder(OSSL_PARAM_BLD_new());
  OSSL_PARAM_BLD* const to = builder.get();
  const auto push_text = [to](const char* name, const std::string& text) {
    return OSSL_PARAM_BLD_push_utf8_string(to, name, text.c_str(), 0) == 1;
  };
  const std::optional<Reference::Restrictions>& pss = reference.restrictions;
  const bool built =
      to != nullptr && OSSL_PARAM_BLD_push_BN(to, OSSL_PKEY_PARAM_RSA_N, reference.n.get()) == 1 &&
      OSSL_PARAM_BLD_push_BN(to, OSSL_PKEY_PARAM_RSA_E, reference.e.get()) == 1 &&
      (!pss ||
       (push_text(OSSL_PKEY_PARAM_RSA_DIGEST, pss->digest) &&
        push_text(OSSL_PKEY_PARAM_RSA_MGF1_DIGEST, pss->mask_digest) &&
        OSSL_PARAM_BLD_push_int(to, OSSL_PKEY_PARAM_RSA_PSS_SALTLEN, pss->salt_length) == 1));
  OsslPtr<OSSL_PARAM, OSSL_PARAM_free> params(built ? OSSL_PARAM_BLD_to_param(to) : nullptr);
  return params ? std::move(params) : throw std::bad_alloc();
}

// The default provider's encoders would fail on a held key too, with an error about ASN.1.
int EncodeUnlessHeld(AnyFunction target, void* context, OSSL_CORE_BIO* out, const void* key,
                     const OSSL_PARAM* abstract, int selection, OSSL_PASSPHRASE_CALLBACK* ask,
                     void* asked) {
  if (const HeldState* const held = HeldPartOf(key, selection)) {
    RefuseExport(*held);
    return 0;
  }
  return reinterpret_cast<OSSL_FUNC_encoder_encode_fn*>(target)(context, out, key, abstract,
                                                                selection, ask, asked);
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
         Entry<OSSL_FUNC_keymgmt_export_fn, Export>(OSSL_FUNC_KEYMGMT_EXPORT),
         Entry<OSSL_FUNC_keymgmt_load_fn, Load>(OSSL_FUNC_KEYMGMT_LOAD),
         Entry<OSSL_FUNC_keymgmt_has_fn, Has>(OSSL_FUNC_KEYMGMT_HAS),
         Entry<OSSL_FUNC_keymgmt_validate_fn, Validate>(OSSL_FUNC_KEYMGMT_VALIDATE),
         Entry<OSSL_FUNC_keymgmt_dup_fn, Dup>(OSSL_FUNC_KEYMGMT_DUP),
         Entry<OSSL_FUNC_keymgmt_gen_init_fn, GenInit>(OSSL_FUNC_KEYMGMT_GEN_INIT),
         Entry<OSSL_FUNC_keymgmt_gen_set_params_fn, GenSetParams>(OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS),
         Entry<OSSL_FUNC_keymgmt_gen_settable_params_fn, GenSettableParams>(
             OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS),
         Entry<OSSL_FUNC_keymgmt_gen_fn, Gen>(OSSL_FUNC_KEYMGMT_GEN),
         Entry<OSSL_FUNC_keymgmt_gen_cleanup_fn, GenCleanup>(OSSL_FUNC_KEYMGMT_GEN_CLEANUP),
         {OSSL_FUNC_KEYMGMT_GEN_SET_TEMPLATE, nullptr},
         {kGenGetParams, nullptr},
         {kGenGettableParams, nullptr}});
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
    if (HeldStateOf(key) != nullptr) return 0;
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
    if (const HeldState* const held = HeldPartOf(key, selection)) {
      Hold(copy.get(), held->tag, held->shape);
    }
    return copy.release();
  }

  // The refusal also makes OpenSSL come back to gpussl after trying another provider's signature.
  static int Export(void* key, int selection, OSSL_CALLBACK* give, void* receiver) {
    const HeldState* const held = HeldPartOf(key, selection);
    if (held == nullptr) return stock().export_key(key, selection, give, receiver);
    RefuseExport(*held);
    return 0;
  }

  // Only a provider's own decoders call this.
  static void* Load(const void* object, size_t size) {
    if (size != sizeof(KeyToLoad)) return nullptr;
    const auto [reference, instance] = *static_cast<const KeyToLoad*>(object);
    KeyData key(New(instance), stock().free);
    if (!key ||
        stock().import_key(key.get(),
                           OSSL_KEYMGMT_SELECT_PUBLIC_KEY | OSSL_KEYMGMT_SELECT_OTHER_PARAMETERS,
                           PublicHalfOf(*reference).get()) != 1) {
      return nullptr;
    }
    if (StateOfHookedKey(RsaOf(key.get())) == nullptr) {
      ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_SUPPORTED,
                     "gpussl cannot load a key reference while an engine handles RSA");
      return nullptr;
    }
    const BIGNUM* const n = reference->n.get();
    const BIGNUM* const e = reference->e.get();
    Hold(key.get(), TagOf(reference->name, n, e),
         {BN_num_bits(n), BN_num_bits(e), reference->primes, reference->prime_bits});
    return key.release();
  }

  static int Has(const void* key, int selection) {
    const bool is_elsewhere = HeldPartOf(key, selection) != nullptr;
    return stock().has(key, is_elsewhere ? WithPublicForPrivate(selection) : selection);
  }

  static int Validate(const void* key, int selection, int depth) {
    if (HeldPartOf(key, selection) == nullptr) return stock().validate(key, selection, depth);
    const bool valid = stock().validate(key, WithPublicForPrivate(selection), depth) == 1 &&
                       IsPairedWithDaemon(RsaOf(const_cast<void*>(key)));
    return valid ? 1 : 0;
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
  const OSSL_DISPATCH encode =
      StandIns<&Stock::encoders, EncodeUnlessHeld>::For(stock, OSSL_FUNC_ENCODER_ENCODE);
  if (relay.function == nullptr || encode.function == nullptr) return {};
  return Override(stock, {relay,
                          encode,
                          {OSSL_FUNC_ENCODER_IMPORT_OBJECT, nullptr},
                          {OSSL_FUNC_ENCODER_FREE_OBJECT, nullptr}});
}

}  // namespace gpussl
