// What the libcrypto that loaded us offers through its upcalls.
#pragma once

#include <openssl/core.h>
#include <openssl/core_dispatch.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gpussl {

class Core {
 public:
  Core(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls);

  // IsOurLibcrypto is false in a program with a private copy of OpenSSL. Nothing that belongs to
  // that copy may then be given to the functions that we link.
  [[nodiscard]] bool IsOurLibcrypto() const;
  // context is the library context that loaded us. Null is the default one.
  [[nodiscard]] OSSL_LIB_CTX* context() const;
  [[nodiscard]] const OSSL_PROVIDER* provider() const {
    return reinterpret_cast<const OSSL_PROVIDER*>(handle_);
  }
  [[nodiscard]] bool IsDefaultContext() const;

  // Setting returns a value from our section of the configuration, however its name is capitalised.
  [[nodiscard]] std::optional<std::string> Setting(const std::string& name) const;
  [[nodiscard]] bool WasActivatedByConfiguration() const;

  // LoadDefaultIfAlone serves `openssl speed -provider gpussl`. With no other provider a program
  // has no digests and no random generator, and with no property query it would measure the default
  // one.
  void LoadDefaultIfAlone() const;
  // FindDefault returns the default provider if it is active in our context. The context keeps it.
  [[nodiscard]] const OSSL_PROVIDER* FindDefault() const;
  // ForEachOtherProvider leaves out the default provider and this one. `visit` must not throw.
  void ForEachOtherProvider(const std::function<void(const OSSL_PROVIDER*)>& visit) const;

  // These two return what they have put in `buffer`, which is nothing at the file's end.
  [[nodiscard]] std::string_view Read(OSSL_CORE_BIO* file, std::span<char> buffer) const;
  [[nodiscard]] std::string_view ReadLine(OSSL_CORE_BIO* file, std::span<char> buffer) const;

 private:
  const OSSL_CORE_HANDLE* const handle_;
  OSSL_FUNC_core_get_params_fn* const get_params_;
  OSSL_FUNC_core_get_libctx_fn* const get_context_;
  OSSL_FUNC_provider_free_fn* const release_provider_;
  OSSL_FUNC_BIO_read_ex_fn* const read_;
  OSSL_FUNC_BIO_gets_fn* const read_line_;
};

}  // namespace gpussl
