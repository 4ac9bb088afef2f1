#include "provider/core.h"

#include <dlfcn.h>
#include <openssl/evp.h>
#include <openssl/params.h>
#include <openssl/provider.h>

#include <cstring>
#include <vector>

#include "batching/common/system/text.h"
#include "provider/dispatch.h"

namespace gpussl {
namespace {

template <typename Function>
const void* ObjectOf(Function* function) {
  Dl_info info = {};
  return dladdr(reinterpret_cast<const void*>(function), &info) != 0 ? info.dli_fbase : nullptr;
}

// Spellings returns `name` with every choice of upper and lower case. The core compares names
// exactly and cannot list them, and the longest of ours has only 1,024.
std::vector<char> Spellings(const std::string& name) {
  std::vector<char> all(name.c_str(), name.c_str() + name.size() + 1);
  for (size_t letter = 0; letter < name.size(); ++letter) {
    if (name[letter] < 'a' || name[letter] > 'z') continue;
    const size_t half = all.size();
    all.resize(2 * half);
    std::memcpy(&all[half], all.data(), half);
    for (size_t at = half + letter; at < all.size(); at += name.size() + 1) {
      all[at] = static_cast<char>(name[letter] - 'a' + 'A');
    }
  }
  return all;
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

std::optional<std::string> Core::Setting(const std::string& name) const {
  const std::vector<char> spellings = Spellings(name);
  const char* value = nullptr;
  std::vector<OSSL_PARAM> request;
  request.reserve(spellings.size() / (name.size() + 1) + 1);
  for (size_t at = 0; at < spellings.size(); at += name.size() + 1) {
    request.push_back(OSSL_PARAM_utf8_ptr(&spellings[at], static_cast<void*>(&value), 0));
  }
  request.push_back(OSSL_PARAM_END);
  if (get_params_ == nullptr || get_params_(handle_, request.data()) != 1 || value == nullptr) {
    return std::nullopt;
  }
  return value;
}

bool Core::WasActivatedByConfiguration() const {
  const std::optional<std::string> activate = Setting("activate");
  if (!activate) return false;
  // Before 3.3, any value activates.
  const std::string word = Fold(*activate);
  return OPENSSL_version_minor() < 3 ||
         (word != "0" && word != "no" && word != "false" && word != "off");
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
  EVP_set_default_properties(context(), "?provider=gpussl");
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

}  // namespace gpussl
