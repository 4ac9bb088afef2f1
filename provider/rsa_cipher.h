// RSA encryption and decryption. The code is the default provider's, but for the usual forms of
// OAEP decoding. The private operation reaches gpussl through the key.
#pragma once

#include <openssl/core.h>

#include <string_view>
#include <vector>

namespace gpussl {

// AdaptRsaCipher returns our version of one of the default provider's tables, or an empty one for
// an algorithm that is not RSA. It is called once for each algorithm in a process.
std::vector<OSSL_DISPATCH> AdaptRsaCipher(std::string_view name, const OSSL_DISPATCH* stock,
                                          void* stock_context);

}  // namespace gpussl
