// The RSA_METHOD through which a key's private operations reach gpussl, as bytes in and bytes out.
// PSS, OAEP and TLS padding run on either side of it.
#pragma once

#include <openssl/rsa.h>

#include <memory>

#include "provider/instance.h"

namespace gpussl {

struct KeyOrigin {
  std::shared_ptr<Routing> routing;

  void* stock_context;  // The default provider's.
};

// CanHookKey is false for a key that an engine or the application's own method handles.
[[nodiscard]] bool CanHookKey(const RSA* key);
// HookKey takes a key that has not been used or shared yet. It does nothing unless CanHookKey.
void HookKey(RSA* key, const KeyOrigin& origin);
// OriginOfKey returns null for a key that is not hooked.
[[nodiscard]] const KeyOrigin* OriginOfKey(const RSA* key);
// ForgetKeyNumbers must come before a change to a key's numbers.
void ForgetKeyNumbers(RSA* key);

}  // namespace gpussl
