// Tells a signature's block from any other, so that leave to sign is no leave to decrypt.
#pragma once

#include <cstdint>
#include <span>

namespace gpussl {

// IsSignatureBlock is true of PKCS#1 v1.5's, PSS's and X9.31's encodings of a digest, if the caller
// was free to choose at most a quarter of the block. With a third, it could combine the roots of
// several blocks into that of one which it was refused. That rules out PSS with the longest salt.
//
// `block` is as long as the modulus. Nothing here is secret. It throws std::bad_alloc.
[[nodiscard]] bool IsSignatureBlock(std::span<const uint8_t> block, int modulus_bits);

}  // namespace gpussl
