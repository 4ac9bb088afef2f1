// Ciphers and MACs through EVP.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tests/support/context.h"
#include "tests/support/keys.h"

namespace gpussl::test {

using CipherPtr = OsslPtr<EVP_CIPHER, EVP_CIPHER_free>;
using CipherCtxPtr = OsslPtr<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;
using MacPtr = OsslPtr<EVP_MAC, EVP_MAC_free>;
using MacCtxPtr = OsslPtr<EVP_MAC_CTX, EVP_MAC_CTX_free>;

Bytes FromHex(std::string_view hex);
Bytes Join(std::initializer_list<Bytes> parts);

// FetchAes takes a mode such as "CBC".
CipherPtr FetchAes(const Context& context, size_t key_bytes, const std::string& mode);

// Aes does a whole message in one update. A failure gives nothing.
std::optional<Bytes> Aes(const Context& context, const std::string& mode, bool encrypts,
                         bool padded, const Bytes& key, const uint8_t* iv, const Bytes& input);
// CbcOf encrypts with padding, and the key as the IV.
Bytes CbcOf(const Context& context, const Bytes& key, const Bytes& input);
Bytes HmacOf(const Context& context, const Bytes& key, const Bytes& input,
             const char* digest = "SHA1");

}  // namespace gpussl::test
