// Whether an RSA key's numbers fit each other.
#pragma once

#include <openssl/evp.h>

namespace gpussl {

// A key with a damaged number may still sign, by the slow way or the quick one alone, so opening it
// shows nothing. RequireSoundIfRsa throws std::invalid_argument with the cause. It looks for damage
// and not for malice, and takes a millisecond where OpenSSL's own check takes a hundred.
//
// Secret: `key`. As in OpenSSL's check the time depends on it, so call it once, on the key's
// arrival.
void RequireSoundIfRsa(const EVP_PKEY* key);

}  // namespace gpussl
