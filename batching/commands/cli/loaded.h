// The provider as an application sees it, through libcrypto alone.
#pragma once

#include <openssl/conf.h>
#include <openssl/core_names.h>
#include <openssl/provider.h>

#include <string>
#include <vector>

#include "batching/commands/cli/configuration.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {

// UsualConfiguration returns the file that programs load. It keeps this one from loading it into
// the default context, so it comes before any other use of OpenSSL.
inline std::string UsualConfiguration() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  char* const usual = CONF_get1_default_config_file();
  std::string path = usual != nullptr ? usual : "";
  OPENSSL_free(usual);
  return path;
}

// A library context with the configuration loaded.
class Loaded {
 public:
  explicit Loaded(const std::string& path, const char* root = kUsualRoot)
      : context_(OSSL_LIB_CTX_new()) {
    whole_ = CONF_modules_load_file_ex(context_.get(), path.c_str(), root, 0) > 0;
    const auto note = [](OSSL_PROVIDER* provider, void* list) {
      static_cast<decltype(active_)*>(list)->push_back(provider);
      return 1;
    };
    OSSL_PROVIDER_do_all(context_.get(), note, static_cast<void*>(&active_));
    for (OSSL_PROVIDER* provider : active_) {
      const char* name = "";
      OSSL_PARAM request[] = {
          OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_NAME, static_cast<void*>(&name), 0), OSSL_PARAM_END};
      OSSL_PROVIDER_get_params(provider, request);
      if (std::string_view(name) == "gpussl") provider_ = provider;
    }
  }

  [[nodiscard]] bool is_whole() const { return whole_; }
  [[nodiscard]] OSSL_LIB_CTX* context() const { return context_.get(); }
  [[nodiscard]] const OSSL_PROVIDER* provider() const { return provider_; }
  [[nodiscard]] const OSSL_PROVIDER* Active(std::string_view name) const {
    const auto found = std::ranges::find(active_, name, OSSL_PROVIDER_get0_name);
    return found != active_.end() ? *found : nullptr;
  }

  [[nodiscard]] std::vector<std::string> Lines(const char* parameter) const {
    std::vector<char> text(size_t{1} << 16);
    OSSL_PARAM request[] = {OSSL_PARAM_utf8_string(parameter, text.data(), text.size() - 1),
                            OSSL_PARAM_END};
    OSSL_PROVIDER_get_params(provider_, request);
    std::vector<std::string> lines;
    ForEachPart(text.data(), '\n', [&](std::string_view line) {
      if (!line.empty()) lines.emplace_back(line);
    });
    return lines;
  }

  [[nodiscard]] uint64_t DeviceOperations(std::string_view algorithm) const {
    const std::string name = std::string(algorithm) + ".device";
    uint64_t count = 0;
    OSSL_PARAM request[] = {OSSL_PARAM_uint64(name.c_str(), &count), OSSL_PARAM_END};
    OSSL_PROVIDER_get_params(provider_, request);
    return count;
  }

  [[nodiscard]] bool RoutesToGpussl() const {
    const OsslPtr<EVP_SIGNATURE, EVP_SIGNATURE_free> signature(
        EVP_SIGNATURE_fetch(context(), "RSA", nullptr));
    return signature && EVP_SIGNATURE_get0_provider(signature.get()) == provider_;
  }

 private:
  LibCtxPtr context_;
  bool whole_ = false;
  std::vector<OSSL_PROVIDER*> active_;
  OSSL_PROVIDER* provider_ = nullptr;
};

}  // namespace gpussl::cli
