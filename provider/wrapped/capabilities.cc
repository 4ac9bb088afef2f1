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

// To repeat the lists would slow each new SSL_CTX, so gpussl does so only where it may matter.
bool MayBeFetched(const Instance& instance, const OSSL_PROVIDER* stock) {
  if (Stock::Get().has_wrapped_keys) return true;
  const ErrorsHidden hidden;
  // The order of providers is the same for every kind, and every OpenSSL has this one.
  const OsslPtr<EVP_KEYMGMT, EVP_KEYMGMT_free> fetched(
      EVP_KEYMGMT_fetch(instance.core.context(), "EC", nullptr));
  return fetched && EVP_KEYMGMT_get0_provider(fetched.get()) != stock;
}

bool IsOfWrappedKeys(const OSSL_PARAM* entry) {
  // The first of these that an entry has is its type of key.
  for (const char* const name : {OSSL_CAPABILITY_TLS_GROUP_ALG, "tls-sigalg-keytype",
                                 "tls-sigalg-sig-name", "tls-sigalg-name"}) {
    const OSSL_PARAM* const type = OSSL_PARAM_locate_const(entry, name);
    if (type != nullptr && type->data_type == OSSL_PARAM_UTF8_STRING) {
      return WrappedSchemeOf(static_cast<const char*>(type->data)) != nullptr;
    }
  }
  return false;
}

}  // namespace

int GetCapabilities(void* provider_context, const char* capability, OSSL_CALLBACK* give,
                    void* receiver) {
  const Instance& instance = Instance::From(provider_context);
  const OSSL_PROVIDER* const stock = instance.core.FindDefault();
  if (stock == nullptr || !MayBeFetched(instance, stock)) return 1;
  struct Receiver {
    OSSL_CALLBACK* give;
    void* argument;
    int status;
  } to = {give, receiver, 1};
  const auto repeat = [](const OSSL_PARAM* entry, void* where) {
    Receiver& each = *static_cast<Receiver*>(where);
    if (IsOfWrappedKeys(entry)) each.status = each.give(entry, each.argument);
    return each.status;
  };
  // A capability that the default provider does not know is no failure of ours.
  OSSL_PROVIDER_get_capabilities(stock, capability, repeat, &to);
  return to.status;
}

}  // namespace gpussl
