#include "provider/key_generation.h"

namespace gpussl {
namespace {

int SetParams(void* context, const OSSL_PARAM params[]) {
  const Generator& generator = Generator::From(context);
  return generator.stock->gen_set_params(generator.context, params);
}

const OSSL_PARAM* SettableParams(const StockKeymgmt& stock, void* context, void* provider_context) {
  return stock.gen_settable_params(context != nullptr ? Generator::From(context).context : nullptr,
                                   Instance::From(provider_context).default_context);
}

void* Generate(void* context, OSSL_CALLBACK* progress, void* argument) {
  const Generator& generator = Generator::From(context);
  const StockKeymgmt& stock = *generator.stock;
  KeyData key = stock.Own(stock.gen(generator.context, progress, argument));
  return key ? generator.adopt(stock, *generator.instance, std::move(key)) : nullptr;
}

void Cleanup(void* context) {
  const std::unique_ptr<Generator> generator(static_cast<Generator*>(context));
  if (generator) generator->stock->gen_cleanup(generator->context);
}

}  // namespace

void* NewGenerator(const StockKeymgmt& stock, Adopter adopt, void* provider_context, int selection,
                   const OSSL_PARAM params[]) {
  Instance& instance = Instance::From(provider_context);
  auto generator = std::make_unique<Generator>(Generator{{}, &stock, &instance, adopt, nullptr});
  generator->context = stock.gen_init(instance.default_context, selection, params);
  return generator->context != nullptr ? generator.release() : nullptr;
}

std::vector<OSSL_DISPATCH> WithGeneration(const std::vector<OSSL_DISPATCH>& table,
                                          const StockKeymgmt& stock) {
  return Override(
      table.data(),
      {Entry<OSSL_FUNC_keymgmt_gen_set_params_fn, SetParams>(OSSL_FUNC_KEYMGMT_GEN_SET_PARAMS),
       KeyEntry<OSSL_FUNC_keymgmt_gen_settable_params_fn, SettableParams>(
           stock, OSSL_FUNC_KEYMGMT_GEN_SETTABLE_PARAMS),
       Entry<OSSL_FUNC_keymgmt_gen_fn, Generate>(OSSL_FUNC_KEYMGMT_GEN),
       Entry<OSSL_FUNC_keymgmt_gen_cleanup_fn, Cleanup>(OSSL_FUNC_KEYMGMT_GEN_CLEANUP),
       // Only the FIPS provider has anything to say through these.
       {kKeymgmtGenGetParams, nullptr},
       {kKeymgmtGenGettableParams, nullptr}});
}

}  // namespace gpussl
