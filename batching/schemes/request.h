// One private operation, for a key of any scheme.
#pragma once

#include <cstdint>
#include <span>

namespace gpussl {

// These numbers are part of the channel's format.
enum class Operation : uint32_t { kSign, kDecrypt };

// The caller hashes and pads, so the input is what the scheme's InputKind says. Each scheme's
// header defines its variants and its output. Variant 0 is the usual one.
struct Request {
  Operation operation = Operation::kSign;
  uint32_t variant = 0;
  std::span<const uint8_t> input;
};

}  // namespace gpussl
