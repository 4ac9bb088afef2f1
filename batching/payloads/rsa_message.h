// One RSA message's way from the caller's input to a block, and from the block's power to the
// output.
#pragma once

#include <array>
#include <span>

#include "batching/payloads/progress.h"

namespace gpussl::payloads {

using RsaBlock = std::array<uint8_t, rsa::kMaxModulusBytes>;

// Blocks are as long as the modulus. `spare` is no shorter, and is left holding secrets. These
// throw DeviceError or std::bad_alloc before they write the output.

// EncodeRsa returns false if the input cannot be used.
[[nodiscard]] bool EncodeRsa(const Progress& message, const RsaKey& key, std::span<uint8_t> encoded,
                             std::span<uint8_t> spare);
// DecodeRsa writes the output and the result.
void DecodeRsa(Progress& message, const RsaKey& key, std::span<const uint8_t> encoded,
               std::span<uint8_t> raised, std::span<uint8_t> spare);

// These are for the table of operations.
const char* WhyNotRsa(const gpussl_message& message, const RsaKey* key);
uint64_t RsaOutputSize(const gpussl_message& message, const RsaKey* key);
bool FinishRsaOnCpu(Progress& message, CipherContext& cipher);

}  // namespace gpussl::payloads
