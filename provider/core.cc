#include "provider/core.h"

#include <dlfcn.h>
#include <openssl/evp.h>
#include <openssl/params.h>
#include <openssl/provider.h>

#include <cstring>
#include <vector>

#include "batching/common/system/text.h"
#include "provider/dispatch.h"
#include "provider/version.h"

namespace gpussl {
namespace {

template <typename Function>
const void* ObjectOf(Function* function) {
  Dl_info info = {};
  return dladdr(reinterpret_cast<const void*>(function), &info) != 0 ? info.dli_fbase : nullptr;
}

// Spell writes the spelling of `name` in which each set bit of `capitals` stands for a capital.
void Spell(const std::string& name, size_t capitals, char* to) {
  for (const char c : name) {
    const bool letter = c >= 'a' && c <= 'z';
    *to++ = letter && (capitals & 1) != 0 ? static_cast<char>(c - 'a' + 'A') : c;
    if (letter) capitals >>= 1;
  }
}

}  // namespace

Core::Core(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls)
    : handle_(handle),
      get_params_(Find<OSSL_FUNC_core_get_params_fn>(upcalls, OSSL_FUNC_CORE_GET_PARAMS)),
      get_context_(Find<OSSL_FUNC_core_get_libctx_fn>(upcalls, OSSL_FUNC_CORE_GET_LIBCTX)),
      release_provider_(Find<OSSL_FUNC_provider_free_fn>(upcalls, OSSL_FUNC_PROVIDER_FREE)) {}

bool Core::IsOurLibcrypto() const {
  // The version string lies in our libcrypto, where a function's address may be a program's stub.
  return get_context_ != nullptr && release_provider_ != nullptr &&
         ObjectOf(get_context_) == ObjectOf(OpenSSL_version(OPENSSL_VERSION));
}

OSSL_LIB_CTX* Core::context() const {
  return reinterpret_cast<OSSL_LIB_CTX*>(get_context_(handle_));
}

// The core compares names exactly and cannot list them, so this asks for every spelling. The
// longest of our names has 4,096.
std::optional<std::string> Core::Setting(const std::string& name) const {
  const size_t spellings = size_t{1} << (name.size() - std::ranges::count(name, '_'));
  const size_t at_once = std::min<size_t>(spellings, 128);
  const char* value = nullptr;
  std::vector<char> text(at_once * (name.size() + 1));
  std::vector<OSSL_PARAM> request(at_once + 1);
  for (size_t first = 0; first < spellings && value == nullptr; first += at_once) {
    for (size_t i = 0; i < at_once; ++i) {
      char* const spelling = &text[i * (name.size() + 1)];
      Spell(name, first + i, spelling);
      request[i] = OSSL_PARAM_utf8_ptr(spelling, static_cast<void*>(&value), 0);
    }
    if (get_params_ == nullptr || get_params_(handle_, request.data()) != 1) return std::nullopt;
  }
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

bool Core::WasActivatedByConfiguration() const {
  const std::optional<std::string> activate = Setting("activate");
  // Before 3.3, any value activates.
  return activate && !(OpenSslIsAtLeast(3, 3) && IsOff(Fold(*activate)));
}

bool Core::IsDefaultContext() const {
  return context() == nullptr || context() == OSSL_LIB_CTX_get0_global_default();
}

void Core::LoadDefaultIfAlone() const {
  // A provider is not listed until its initialisation has returned.
  const auto stop_at_first = [](OSSL_PROVIDER*, void*) { return 0; };
  if (OSSL_PROVIDER_do_all(context(), stop_at_first, nullptr) == 0 ||
      EVP_default_properties_is_fips_enabled(context()) == 1) {
    return;
  }
  OSSL_PROVIDER* const loaded = OSSL_PROVIDER_load(context(), "default");
  if (loaded == nullptr) return;
  // It stays active, and the context's own reference frees it in the right order.
  release_provider_(reinterpret_cast<const OSSL_CORE_HANDLE*>(loaded), /*deactivate=*/0);
  EVP_set_default_properties(context(), "?provider=gpussl,?gpussl.offload=yes");
}

const OSSL_PROVIDER* Core::FindDefault() const {
  const OSSL_PROVIDER* found = nullptr;
  const auto note_default = [](OSSL_PROVIDER* provider, void* result) {
    if (std::strcmp(OSSL_PROVIDER_get0_name(provider), "default") == 0) {
      *static_cast<const OSSL_PROVIDER**>(result) = provider;
    }
    return 1;
  };
  OSSL_PROVIDER_do_all(context(), note_default, static_cast<void*>(&found));
  return found;
}

void Core::ForEachOtherProvider(const std::function<void(const OSSL_PROVIDER*)>& visit) const {
  const auto consider = [this, &visit](const OSSL_PROVIDER* provider) {
    const bool stock = std::strcmp(OSSL_PROVIDER_get0_name(provider), "default") == 0;
    if (!stock && reinterpret_cast<const OSSL_CORE_HANDLE*>(provider) != handle_) visit(provider);
  };
  const auto call = [](OSSL_PROVIDER* provider, void* function) {
    (*static_cast<decltype(consider)*>(function))(provider);
    return 1;
  };
  OSSL_PROVIDER_do_all(context(), call, const_cast<void*>(static_cast<const void*>(&consider)));
}

}  // namespace gpussl
