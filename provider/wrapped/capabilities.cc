#include "provider/wrapped/capabilities.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/provider.h>

#include "batching/common/system/ossl_ptr.h"
#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/stock.h"
#include "provider/wrapped/keymgmt.h"

namespace gpussl {
namespace {

// The order of providers is the same for every type of key, and every OpenSSL has this one.
bool ComesFirst(const Instance& instance, const OSSL_PROVIDER* stock) {
  const ErrorsHidden hidden;
  const OsslPtr<EVP_KEYMGMT, EVP_KEYMGMT_free> fetched(
      EVP_KEYMGMT_fetch(instance.core.context(), "EC", nullptr));
  return fetched && EVP_KEYMGMT_get0_provider(fetched.get()) != stock;
}

std::string_view TypeOfKeyIn(const OSSL_PARAM* entry) {
  for (const char* const name : {OSSL_CAPABILITY_TLS_GROUP_ALG, "tls-sigalg-keytype",
                                 "tls-sigalg-sig-name", "tls-sigalg-name"}) {
    const OSSL_PARAM* const type = OSSL_PARAM_locate_const(entry, name);
    if (type != nullptr && type->data_type == OSSL_PARAM_UTF8_STRING) {
      return static_cast<const char*>(type->data);
    }
  }
  return {};
}

// To repeat every entry would slow each new SSL_CTX by a third, so a Repeater passes on only those
// whose key management may be ours.
struct Repeater {
  static int Take(const OSSL_PARAM* entry, void* self) {
    Repeater& repeater = *static_cast<Repeater*>(self);
    const std::string_view type = TypeOfKeyIn(entry);
    if (repeater.comes_first ? WrappedSchemeOf(type) != nullptr : HasBeenWrapped(type)) {
      repeater.status = repeater.give(entry, repeater.receiver);
    }
    return repeater.status;
  }

  OSSL_CALLBACK* give;
  void* receiver;
  bool comes_first;
  int status = 1;
};

}  // namespace

int GetCapabilities(void* provider_context, const char* capability, OSSL_CALLBACK* give,
                    void* receiver) {
  const Instance& instance = Instance::From(provider_context);
  const OSSL_PROVIDER* const stock = instance.core.FindDefault();
  if (stock == nullptr) return 1;
  Repeater repeater = {give, receiver, ComesFirst(instance, stock)};
  const auto is_set = [](const std::atomic<bool>& flag) { return flag.load(); };
  if (!repeater.comes_first && std::ranges::none_of(Stock::Get().has_been_wrapped, is_set))
    return 1;
  // A capability that the default provider does not know is no failure of ours.
  OSSL_PROVIDER_get_capabilities(stock, capability, Repeater::Take, &repeater);
  return repeater.status;
}

}  // namespace gpussl
