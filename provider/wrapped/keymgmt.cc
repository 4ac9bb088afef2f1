#include "provider/wrapped/keymgmt.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/proverr.h>

#include "provider/encoders.h"
#include "provider/key_generation.h"
#include "provider/legacy_half.h"
#include "provider/reference_decoder.h"
#include "provider/wrapped/key.h"
#include "provider/wrapped/signer.h"

namespace gpussl {
namespace {

// From OpenSSL 3.2.
constexpr int kImportTypesWithContext = 45;
constexpr int kExportTypesWithContext = 46;

std::unique_ptr<WrappedKey> Wrapped(const StockKeymgmt& stock, Instance& instance, KeyData key) {
  if (!key) return nullptr;
  std::atomic<bool>& has_any = Stock::Get().has_been_wrapped[&stock - Stock::Get().keymgmt.data()];
  if (!has_any.load(std::memory_order_relaxed)) has_any = true;
  return std::unique_ptr<WrappedKey>(new WrappedKey{{}, &stock, &instance, std::move(key)});
}

void Hold(WrappedKey& key, const KeyTag& tag, const Scheme& scheme, const EVP_PKEY* public_key) {
  if (EVP_PKEY_up_ref(const_cast<EVP_PKEY*>(public_key)) != 1) throw std::bad_alloc();
  key.public_key.reset(const_cast<EVP_PKEY*>(public_key));
  key.held = std::make_unique<HeldHandle>(*key.instance->routing, tag, scheme);
}

void* Adopt(const StockKeymgmt& stock, Instance& instance, KeyData key) {
  return Wrapped(stock, instance, std::move(key)).release();
}

void* New(const StockKeymgmt& stock, void* provider_context) {
  Instance& instance = Instance::From(provider_context);
  return Adopt(stock, instance, stock.Own(stock.create(instance.default_context)));
}

void* NewWith(const StockKeymgmt& stock, void* provider_context, const OSSL_PARAM params[]) {
  Instance& instance = Instance::From(provider_context);
  return Adopt(stock, instance, stock.Own(stock.create_with(instance.default_context, params)));
}

// Only a provider's own decoders call this.
void* Load(const StockKeymgmt& stock, const void* object, size_t size) {
  if (size != sizeof(KeyToLoad)) return nullptr;
  const auto [reference, public_key, instance] = *static_cast<const KeyToLoad*>(object);
  auto key = Wrapped(stock, *instance, stock.Own(stock.create(instance->default_context)));
  if (!key || !stock.ImportPublicHalf(key->stock_key.get(), public_key)) return nullptr;
  Hold(*key, reference->tag(), SchemeOf(*reference), public_key);
  LearnConversion(public_key, instance->core.context(), kBehindProperty);
  return key.release();
}

void* Dup(const void* data, int selection) {
  const WrappedKey& key = WrappedKey::From(data);
  const StockKeymgmt& stock = *key.stock;
  auto copy = Wrapped(stock, *key.instance,
                      stock.Own(stock.dup(key.stock_key.get(), key.StockPart(selection))));
  if (const HeldHandle* const held = key.HeldPart(selection); held != nullptr && copy) {
    Hold(*copy, held->tag(), held->scheme(), key.public_key.get());
  }
  return copy.release();
}

void Free(void* data) { const SharedKey owner(static_cast<WrappedKey*>(data)); }

int Has(const void* data, int selection) {
  if (data == nullptr) return 0;
  const WrappedKey& key = WrappedKey::From(data);
  return key.stock->has(key.stock_key.get(), key.StockPart(selection));
}

int Match(const void* first, const void* second, int selection) {
  const WrappedKey& one = WrappedKey::From(first);
  const WrappedKey& other = WrappedKey::From(second);
  return one.stock->match(one.stock_key.get(), other.stock_key.get(),
                          one.StockPart(other.StockPart(selection)));
}

int Validate(const void* data, int selection, int depth) {
  const WrappedKey& key = WrappedKey::From(data);
  const int status = key.stock->validate(key.stock_key.get(), key.StockPart(selection), depth);
  if (status != 1 || key.HeldPart(selection) == nullptr) return status;
  return IsPairedWithDaemon(key) ? 1 : 0;
}

int GetParams(void* data, OSSL_PARAM params[]) {
  const WrappedKey& key = WrappedKey::From(data);
  return key.stock->get_params(key.stock_key.get(), params);
}

int RefuseChange() {
  ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_SUPPORTED,
                 "a key that the gpussl daemon holds cannot be changed");
  return 0;
}

int SetParams(void* data, const OSSL_PARAM params[]) {
  WrappedKey& key = WrappedKey::From(data);
  key.Forget();
  if (key.held && OSSL_PARAM_locate_const(params, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY) != nullptr) {
    return RefuseChange();
  }
  return key.stock->set_params(key.stock_key.get(), params);
}

int Import(void* data, int selection, const OSSL_PARAM params[]) {
  if (data == nullptr) return 0;
  WrappedKey& key = WrappedKey::From(data);
  key.Forget();
  return key.held ? RefuseChange() : key.stock->import_key(key.stock_key.get(), selection, params);
}

// The refusal also makes OpenSSL come to gpussl after trying the default provider's signature.
int Export(void* data, int selection, OSSL_CALLBACK* give, void* receiver) {
  if (data == nullptr) return 0;
  const WrappedKey& key = WrappedKey::From(data);
  const bool converts = IsConversion(give);
  const HeldHandle* const held = key.HeldPart(selection);
  if (held == nullptr) return key.stock->export_key(key.stock_key.get(), selection, give, receiver);
  if (converts) return ConvertPublicHalf(*key.stock, key.stock_key.get(), give, receiver);
  held->RefuseExport();
  return 0;
}

void* GenInit(const StockKeymgmt& stock, void* provider_context, int selection,
              const OSSL_PARAM params[]) {
  return NewGenerator(stock, Adopt, provider_context, selection, params);
}

int GenSetTemplate(void* context, void* model) {
  const Generator& generator = Generator::From(context);
  return generator.stock->gen_set_template(generator.context, WrappedKey::StockKeyOf(model));
}

const void* KeyToEncode(const void* data, int selection) {
  const WrappedKey& key = WrappedKey::From(data);
  const HeldHandle* const held = key.HeldPart(selection);
  if (held == nullptr) return key.stock_key.get();
  held->RefuseExport();
  return nullptr;
}

}  // namespace

const Scheme* WrappedSchemeOf(std::string_view type) {
  for (const Scheme& scheme : Schemes()) {
    if (scheme.input != InputKind::kBlock && type == scheme.type) return &scheme;
  }
  return nullptr;
}

bool HasBeenWrapped(std::string_view type) {
  const Stock& stock = Stock::Get();
  for (size_t i = 0; i < kMostKeyTypes; ++i) {
    if (stock.has_been_wrapped[i] && FirstName(stock.keymgmt[i].names) == type) return true;
  }
  return false;
}

std::vector<OSSL_DISPATCH> AdaptWrappedKeymgmt(const StockAlgorithm& algorithm,
                                               void* /*stock_context*/) {
  if (WrappedSchemeOf(algorithm.name()) == nullptr) return {};
  const std::optional<StockKeymgmt> found = StockKeymgmt::From(algorithm);
  if (!found) return {};
  const StockKeymgmt& stock = *found;
  const OSSL_DISPATCH create =
      KeyEntry<OSSL_FUNC_keymgmt_new_fn, New>(stock, OSSL_FUNC_KEYMGMT_NEW);
  if (create.function == nullptr) return {};
  const std::vector<OSSL_DISPATCH> table =
      Wrap(algorithm.table,
           {OSSL_FUNC_KEYMGMT_GETTABLE_PARAMS, OSSL_FUNC_KEYMGMT_SETTABLE_PARAMS,
            OSSL_FUNC_KEYMGMT_QUERY_OPERATION_NAME, OSSL_FUNC_KEYMGMT_IMPORT_TYPES,
            OSSL_FUNC_KEYMGMT_EXPORT_TYPES, kImportTypesWithContext, kExportTypesWithContext,
            // WithGeneration replaces these.
            OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS, OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS,
            OSSL_FUNC_KEYMGMT_GEN, OSSL_FUNC_KEYMGMT_GEN_CLEANUP},
           {create, KeyEntry<KeymgmtNewWithFn, NewWith>(stock, kKeymgmtNewWith),
            KeyEntry<OSSL_FUNC_keymgmt_load_fn, Load>(stock, OSSL_FUNC_KEYMGMT_LOAD),
            Entry<OSSL_FUNC_keymgmt_dup_fn, Dup>(OSSL_FUNC_KEYMGMT_DUP),
            Entry<OSSL_FUNC_keymgmt_free_fn, Free>(OSSL_FUNC_KEYMGMT_FREE),
            Entry<OSSL_FUNC_keymgmt_has_fn, Has>(OSSL_FUNC_KEYMGMT_HAS),
            Entry<OSSL_FUNC_keymgmt_match_fn, Match>(OSSL_FUNC_KEYMGMT_MATCH),
            Entry<OSSL_FUNC_keymgmt_validate_fn, Validate>(OSSL_FUNC_KEYMGMT_VALIDATE),
            Entry<OSSL_FUNC_keymgmt_get_params_fn, GetParams>(OSSL_FUNC_KEYMGMT_GET_PARAMS),
            Entry<OSSL_FUNC_keymgmt_set_params_fn, SetParams>(OSSL_FUNC_KEYMGMT_SET_PARAMS),
            Entry<OSSL_FUNC_keymgmt_import_fn, Import>(OSSL_FUNC_KEYMGMT_IMPORT),
            Entry<OSSL_FUNC_keymgmt_export_fn, Export>(OSSL_FUNC_KEYMGMT_EXPORT),
            KeyEntry<OSSL_FUNC_keymgmt_gen_init_fn, GenInit>(stock, OSSL_FUNC_KEYMGMT_GEN_INIT),
            Entry<OSSL_FUNC_keymgmt_gen_set_template_fn, GenSetTemplate>(
                OSSL_FUNC_KEYMGMT_GEN_SET_TEMPLATE)});
  return WithGeneration(table, stock);
}

std::vector<OSSL_DISPATCH> AdaptWrappedEncoder(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  if (WrappedSchemeOf(stock.name()) == nullptr) return {};
  return AdaptEncoder<&Stock::wrapped_encoders, KeyToEncode>(stock.table);
}

}  // namespace gpussl
