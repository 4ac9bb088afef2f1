// The message that stands in for one with bad PKCS#1 v1.5 padding, as OpenSSL 3.2 derives it.
#pragma once

#include <openssl/bn.h>

#include <cstdint>
#include <span>

namespace gpussl {

// DeriveSubstitute fills `block` and returns how many of its last bytes are the message. Both spans
// are as long as the modulus. It throws if the exponent is absent or longer.
//
// Secret: `private_exponent` and both results.
uint32_t DeriveSubstitute(const BIGNUM* private_exponent, std::span<const uint8_t> ciphertext,
                          std::span<uint8_t> block);

}  // namespace gpussl
