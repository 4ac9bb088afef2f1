// The RSA_METHOD through which a key's private operations reach gpussl, as bytes in and bytes out.
// PSS, OAEP and TLS padding run on either side of it.
#pragma once

#include <openssl/rsa.h>

#include "provider/rsa/key_state.h"

namespace gpussl {

// PrepareRsaMethod is called when the provider is loaded, before the rest.
void PrepareRsaMethod();
// OriginalRsaMethod is a copy of OpenSSL's own, from before legacy_api could change it.
[[nodiscard]] const RSA_METHOD* OriginalRsaMethod();

// These two are RSA_private_encrypt and RSA_private_decrypt for a key that has that state.
int PrivateEncrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                   int padding);
int PrivateDecrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                   int padding);

// CanHookKey is false for a key that an engine or the application's own method handles.
[[nodiscard]] bool CanHookKey(const RSA* key);
// HookKey takes a key that has not been used or shared yet. It does nothing unless CanHookKey.
void HookKey(RSA* key, const KeyOrigin& origin);
// StateOfHookedKey returns null for any other.
[[nodiscard]] KeyState* StateOfHookedKey(const RSA* key);

}  // namespace gpussl
