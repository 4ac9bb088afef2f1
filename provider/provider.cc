// The module's entry point.
#include <openssl/opensslv.h>
#include <openssl/provider.h>

#include <memory>

#include "batching/common/system/guest.h"
#include "batching/common/system/sandbox.h"
#include "batching/common/system/say.h"
#include "provider/algorithms.h"
#include "provider/dispatch.h"
#include "provider/ecdsa_preference.h"
#include "provider/instance.h"
#include "provider/legacy_half.h"
#include "provider/parameters.h"
#include "provider/rsa/legacy_api.h"
#include "provider/rsa/method.h"
#include "provider/stock.h"
#include "provider/version.h"
#include "provider/wrapped/capabilities.h"

namespace gpussl {
namespace {

const OSSL_ALGORITHM* QueryOperation(void* provider_context, int operation, int* no_cache) {
  Instance& instance = Instance::From(provider_context);
  // A second copy of gpussl in this context asks this one in turn.
  thread_local bool is_asking_others = false;
  *no_cache = 0;
  if (!OffersOperation(operation, instance.routing->offload) || is_asking_others) return nullptr;
  *no_cache = 1;  // The default provider may be loaded later, and memory may be short just now.
  const OSSL_PROVIDER* const stock = instance.core.FindDefault();
  if (stock == nullptr) return nullptr;
  instance.default_context = OSSL_PROVIDER_get0_provider_ctx(stock);
  const OSSL_ALGORITHM* const ours = AlgorithmsFor(operation, stock);
  *no_cache = 0;
  if (ours == nullptr) return nullptr;

  bool contested = false;
  const std::function ask = [&](const OSSL_PROVIDER* other) {
    is_asking_others = true;
    contested = contested || Contests(other, operation, stock);
    is_asking_others = false;
  };
  instance.core.ForEachOtherProvider(ask);
  const bool spares_secure_heap =
      CRYPTO_secure_malloc_initialized() != 0 && instance.routing->offload != Offload::kAlways;
  return AlgorithmsFor(operation, stock, {contested, instance.prefers_ecdsa, spares_secure_heap});
}

// Schedulers and counters belong to the process, and end when it exits.
void Teardown(void* provider_context) { delete &Instance::From(provider_context); }

void ApplySettings(Instance& instance) {
  Settings& settings = instance.settings;
  settings = ReadSettings([&](const std::string& name) { return instance.core.Setting(name); },
                          FromEnvironment);
  instance.routing = &Routing::For(settings);
  instance.prefers_ecdsa =
      instance.routing->offload == Offload::kAlways ||
      (!instance.routing->why_never && IsProgramAmong(settings.ecdsa_programs));
  if (!settings.stats_file.empty()) {
    if (const std::string problem = Process::AppendStatsAtExit(settings.stats_file);
        !problem.empty()) {
      instance.warnings.push_back("stats_file = \"" + settings.stats_file +
                                  "\" is wrong: " + problem);
    }
  }
  // The legacy API has no library context, so it follows the default one's settings.
  if (settings.legacy_api && !instance.routing->why_never && instance.core.IsDefaultContext() &&
      !ServeLegacyApi(*instance.routing)) {
    instance.warnings.emplace_back(
        "legacy_api = on has no effect: this process may not change OpenSSL's RSA_METHOD");
  }
  for (const std::string& problem : settings.problems) SayOnce(problem + "; using the CPU");
  for (const std::string& warning : instance.warnings) SayOnce(warning);
}

// Whatever objects on OpenSSL's heap may point to is made now, before the program forks.
void PrepareProcess() {
  Process::Current().NoteCaller();
  Stock::Get();
  PrepareRsaMethod();
  PrepareLegacyHalves();
  LockedNumbers::Prepare();
  NoteStandardError();
}

int Initialise(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls,
               const OSSL_DISPATCH** table, void** provider_context) {
  static const OSSL_DISPATCH kRefusal[] = {
      Entry<OSSL_FUNC_provider_gettable_params_fn, GettableParameters>(
          OSSL_FUNC_PROVIDER_GETTABLE_PARAMS),
      Entry<OSSL_FUNC_provider_get_params_fn, GetParametersOfRefusal>(
          OSSL_FUNC_PROVIDER_GET_PARAMS),
      {0, nullptr}};
  static const OSSL_DISPATCH kTable[] = {
      Entry<OSSL_FUNC_provider_teardown_fn, Teardown>(OSSL_FUNC_PROVIDER_TEARDOWN),
      Entry<OSSL_FUNC_provider_query_operation_fn, QueryOperation>(
          OSSL_FUNC_PROVIDER_QUERY_OPERATION),
      Entry<OSSL_FUNC_provider_gettable_params_fn, GettableParameters>(
          OSSL_FUNC_PROVIDER_GETTABLE_PARAMS),
      Entry<OSSL_FUNC_provider_get_params_fn, GetParameters>(OSSL_FUNC_PROVIDER_GET_PARAMS),
      QuickEntry<OSSL_FUNC_provider_self_test_fn>(OSSL_FUNC_PROVIDER_SELF_TEST, PassesSelfTest),
      Entry<OSSL_FUNC_provider_get_capabilities_fn, GetCapabilities>(
          OSSL_FUNC_PROVIDER_GET_CAPABILITIES),
      {0, nullptr}};

  // In a static program even the C library that we link is a second one, and barely works. So
  // nothing comes before this.
  const char* const refusal =
      Core(handle, upcalls).IsOurLibcrypto()
          ? WhyNotThisVersion(OPENSSL_version_major(), OPENSSL_VERSION_MAJOR)
          : "this program has another copy of OpenSSL than the one that gpussl was built for";
  if (refusal != nullptr) {
    *table = kRefusal;
    *provider_context = const_cast<char*>(refusal);
    return 1;
  }

  const Guest guest;
  PrepareProcess();
  auto instance = std::make_unique<Instance>(handle, upcalls);
  ApplySettings(*instance);
  if (!instance->core.WasActivatedByConfiguration()) instance->core.LoadDefaultIfAlone();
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
