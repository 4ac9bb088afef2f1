#include "provider/parameters.h"

#include <openssl/core_names.h>
#include <openssl/params.h>

#include <string_view>

#include "batching/common/system/guest.h"
#include "provider/algorithms.h"
#include "provider/instance.h"

namespace gpussl {
namespace {

constexpr OSSL_PARAM kGettable[] = {
    OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_NAME, nullptr, 0),
    OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_VERSION, nullptr, 0),
    OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_BUILDINFO, nullptr, 0),
    OSSL_PARAM_int(OSSL_PROV_PARAM_STATUS, nullptr),
    OSSL_PARAM_uint64("rsa.device", nullptr),
    OSSL_PARAM_uint64("rsa.cpu", nullptr),
    OSSL_PARAM_uint64("ecdsa.device", nullptr),
    OSSL_PARAM_uint64("ecdsa.cpu", nullptr),
    OSSL_PARAM_uint64("eddsa.device", nullptr),
    OSSL_PARAM_uint64("eddsa.cpu", nullptr),
    OSSL_PARAM_uint64("mldsa.device", nullptr),
    OSSL_PARAM_uint64("mldsa.cpu", nullptr),
    OSSL_PARAM_uint64("aes.device", nullptr),
    OSSL_PARAM_uint64("aes.cpu", nullptr),
    OSSL_PARAM_uint64("hmac.device", nullptr),
    OSSL_PARAM_uint64("hmac.cpu", nullptr),
    OSSL_PARAM_utf8_string("stats", nullptr, 0),
    OSSL_PARAM_utf8_string("settings", nullptr, 0),
    OSSL_PARAM_utf8_string("devices", nullptr, 0),
    OSSL_PARAM_utf8_string("tuning", nullptr, 0),
    OSSL_PARAM_utf8_string("problems", nullptr, 0),
    OSSL_PARAM_END,
};

// One line for each thing that is wrong with this instance, whatever the load.
std::string ProblemsOf(const Instance& instance) {
  std::string lines;
  for (const std::string& problem : instance.settings.problems) lines += problem + "\n";
  for (const std::string& warning : instance.warnings) lines += warning + "\n";
  const OSSL_PROVIDER* const stock = instance.core.FindDefault();
  if (stock == nullptr) {
    return lines + "the default provider is not active, and gpussl builds on it: activate it too\n";
  }
  if (AlgorithmsFor(OSSL_OP_KEYMGMT, stock) == nullptr) {
    lines += "this OpenSSL's RSA keys failed gpussl's self-test, or an engine handles them\n";
  }
  return lines;
}

// One line for each device that this instance has tried.
std::string DevicesOf(const Instance& instance) {
  std::string lines;
  for (const Offloader::DeviceReport& device : instance.routing->gateway.Get().Devices()) {
    lines += device.state + ", " + device.via + ": " +
             (device.problem.empty() ? device.name : device.problem) + "\n";
  }
  return lines;
}

// One line for each device that has started.
std::string TuningOf(const Instance& instance) {
  std::string lines;
  for (const Offloader::DeviceReport& device : instance.routing->gateway.Get().Devices()) {
    if (!device.tuning.empty()) lines += device.tuning + "\n";
  }
  return lines;
}

// AnswerIdentity answers what every provider must, and ignores the rest.
bool AnswerIdentity(OSSL_PARAM& param) {
  const std::string_view name = param.key;
  if (name == OSSL_PROV_PARAM_NAME) return OSSL_PARAM_set_utf8_ptr(&param, "gpussl") == 1;
  if (name == OSSL_PROV_PARAM_VERSION || name == OSSL_PROV_PARAM_BUILDINFO) {
    return OSSL_PARAM_set_utf8_ptr(&param, GPUSSL_VERSION) == 1;
  }
  return name != OSSL_PROV_PARAM_STATUS || OSSL_PARAM_set_int(&param, 1) == 1;
}

bool Answer(const Instance& instance, OSSL_PARAM& param) {
  const std::string_view name = param.key;
  const auto text = [&](const std::string& value) {
    return OSSL_PARAM_set_utf8_string(&param, value.c_str()) == 1;
  };
  if (name == "stats") return text(Process::Current().StatsJson());
  if (name == "settings") return text(FormatSettings(instance.settings));
  if (name == "devices") return text(DevicesOf(instance));
  if (name == "tuning") return text(TuningOf(instance));
  if (name == "problems") return text(ProblemsOf(instance));

  const size_t dot = std::min(name.find('.'), name.size());
  const auto* const algorithm = std::ranges::find(kAlgorithmNames, name.substr(0, dot));
  if (algorithm == kAlgorithmNames.end()) return AnswerIdentity(param);
  const AlgorithmCounters& counters =
      Process::Current().SettledCounters()[algorithm - kAlgorithmNames.begin()];
  if (name.substr(dot) == ".device") return OSSL_PARAM_set_uint64(&param, counters.device()) == 1;
  if (name.substr(dot) == ".cpu") return OSSL_PARAM_set_uint64(&param, counters.cpu()) == 1;
  return true;
}

}  // namespace

const OSSL_PARAM* GettableParameters(void* /*provider_context*/) { return kGettable; }

int GetParameters(void* provider_context, OSSL_PARAM request[]) {
  const Guest guest;
  for (OSSL_PARAM* param = request; param != nullptr && param->key != nullptr; ++param) {
    if (!Answer(Instance::From(provider_context), *param)) return 0;
  }
  return 1;
}

int GetParametersOfRefusal(void* reason, OSSL_PARAM request[]) {
  for (OSSL_PARAM* param = request; param != nullptr && param->key != nullptr; ++param) {
    if (!AnswerIdentity(*param)) return 0;
    if (std::string_view(param->key) == "problems" &&
        OSSL_PARAM_set_utf8_string(param, static_cast<const char*>(reason)) != 1) {
      return 0;
    }
  }
  return 1;
}

}  // namespace gpussl
