// The private operations of a key that the daemon holds. Whatever is public stays in the caller.
#pragma once

#include <openssl/rsa.h>

#include "provider/rsa/key_state.h"

namespace gpussl {

// These two are RSA_private_encrypt and RSA_private_decrypt for a key whose state is held().
int HeldPrivateEncrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                       int padding);
int HeldPrivateDecrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                       int padding);

// IsPairedWithDaemon has the daemon do one operation, and verifies it.
[[nodiscard]] bool IsPairedWithDaemon(RSA* rsa);

}  // namespace gpussl
