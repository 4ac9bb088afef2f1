// TLS's groups and signature algorithms, for the kinds of key that gpussl wraps.
//
// libssl takes each only from the provider whose key management it fetches. That is usually the
// default provider's, but is gpussl's if a configuration activates gpussl first, or if OpenSSL's
// cache has that one. So gpussl repeats what the default provider says.
#pragma once

#include <openssl/core.h>

namespace gpussl {

int GetCapabilities(void* provider_context, const char* capability, OSSL_CALLBACK* give,
                    void* receiver);

}  // namespace gpussl
