// The blocks that go into an RSA private operation, and the signatures that come out. Every block
// is big-endian and as long as the modulus.
#pragma once

#include <cstdint>
#include <span>

namespace gpussl {

// The input of either operation is public, or its padding decides the comparison.
[[nodiscard]] bool IsBelow(std::span<const uint8_t> block, std::span<const uint8_t> modulus);

// PadForSigning takes one of OpenSSL's RSA_*_PADDING other than PSS. It leaves no error behind.
[[nodiscard]] bool PadForSigning(std::span<uint8_t> block, std::span<const uint8_t> message,
                                 int padding);

// PadCiphertext accepts a short one, as OpenSSL does, since some senders drop leading zeros.
[[nodiscard]] bool PadCiphertext(std::span<uint8_t> block, std::span<const uint8_t> ciphertext);

// An X9.31 signature is the lesser of s and n - s, both of which are public.
void TakeLesserRoot(std::span<uint8_t> signature, std::span<const uint8_t> modulus);

}  // namespace gpussl
