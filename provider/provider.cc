// The module's entry point.
#include <openssl/opensslv.h>
#include <openssl/provider.h>

#include <memory>

#include "batching/common/system/say.h"
#include "provider/algorithms.h"
#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/parameters.h"

namespace gpussl {
namespace {

const OSSL_ALGORITHM* QueryOperation(void* provider_context, int operation, int* no_cache) {
  Instance& instance = Instance::From(provider_context);
  *no_cache = 0;
  if (!instance.unusable.empty() || !OffersOperation(operation)) return nullptr;
  const OSSL_PROVIDER* const stock = instance.core.FindDefault();
  if (stock == nullptr) {
    *no_cache = 1;  // It may be loaded later.
    return nullptr;
  }
  instance.default_context = OSSL_PROVIDER_get0_provider_ctx(stock);
  return AlgorithmsFor(operation, stock);
}

// Schedulers and counters belong to the process, and end when it exits.
void Teardown(void* provider_context) { delete &Instance::From(provider_context); }

void ApplySettings(Instance& instance) {
  Settings& settings = instance.settings;
  settings = ReadSettings([&](const std::string& name) { return instance.core.Setting(name); },
                          FromEnvironment);
  try {
    if (!settings.stats_file.empty()) Process::AppendStatsAtExit(settings.stats_file);
  } catch (const std::system_error& error) {
    settings.problems.push_back("stats_file = \"" + settings.stats_file +
                                "\" is wrong: " + error.what());
  }
  for (const std::string& problem : settings.problems) SayOnce(problem + "; using the CPU");
  instance.routing = std::make_shared<Routing>(settings);
}

int Initialise(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls,
               const OSSL_DISPATCH** table, void** provider_context) {
  static const OSSL_DISPATCH kTable[] = {
      Entry<OSSL_FUNC_provider_teardown_fn, Teardown>(OSSL_FUNC_PROVIDER_TEARDOWN),
      Entry<OSSL_FUNC_provider_query_operation_fn, QueryOperation>(
          OSSL_FUNC_PROVIDER_QUERY_OPERATION),
      Entry<OSSL_FUNC_provider_gettable_params_fn, GettableParameters>(
          OSSL_FUNC_PROVIDER_GETTABLE_PARAMS),
      Entry<OSSL_FUNC_provider_get_params_fn, GetParameters>(OSSL_FUNC_PROVIDER_GET_PARAMS),
      {0, nullptr}};

  Process::Prepare();
  auto instance = std::make_unique<Instance>(handle, upcalls);
  ApplySettings(*instance);
  if (!instance->core.IsOurLibcrypto()) {
    instance->unusable = "this program has a private copy of OpenSSL, which gpussl cannot serve";
  } else if (OPENSSL_version_major() != OPENSSL_VERSION_MAJOR) {
    instance->unusable = "gpussl was built for another major version of OpenSSL: rebuild it";
  } else if (!instance->core.WasActivatedByConfiguration()) {
    instance->core.LoadDefaultIfAlone();
  }
  *table = kTable;
  *provider_context = instance.release();
  return 1;
}

}  // namespace
}  // namespace gpussl

// NOLINTNEXTLINE(readability-identifier-naming): OpenSSL looks for this name.
extern "C" __attribute__((visibility("default"))) int OSSL_provider_init(
    const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* in, const OSSL_DISPATCH** out,
    void** provctx) {
  return gpussl::Guard<gpussl::Initialise, int>(handle, in, out, provctx);
}
