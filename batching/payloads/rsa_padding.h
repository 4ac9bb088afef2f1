// The paddings on either side of the batch API's private operations.
#pragma once

#include <gpussl/gpussl.h>

#include <span>

#include "batching/payloads/rsa_keys.h"

namespace gpussl::api {

inline constexpr size_t kPremasterBytes = 48;

// WhyNotRsa returns what is wrong with a descriptor for this key, or null.
[[nodiscard]] const char* WhyNotRsa(const gpussl_message& message, const RsaKey& key);

// The functions below take a descriptor with nothing wrong. Blocks are as long as the modulus.

// EncodeBlock returns false if the block would not be below the modulus.
[[nodiscard]] bool EncodeBlock(const gpussl_message& message, const RsaKey& key,
                               std::span<const uint8_t> input, std::span<uint8_t> block);

// DecodeBlock turns `raised`, which it overwrites, into `output`, which starts as zeros. `encoded`
// is what EncodeBlock gave.
//
// Secret: `raised`, the output and the result.
[[nodiscard]] gpussl_result DecodeBlock(const gpussl_message& message, const RsaKey& key,
                                        std::span<const uint8_t> encoded, std::span<uint8_t> raised,
                                        std::span<uint8_t> output);

}  // namespace gpussl::api
