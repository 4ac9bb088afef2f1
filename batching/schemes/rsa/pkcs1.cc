#include "batching/schemes/rsa/pkcs1.h"

#include <openssl/rsa.h>

#include "batching/schemes/rsa/constant_time.h"

namespace gpussl {
namespace {

constexpr uint32_t kShortestPadding = RSA_PKCS1_PADDING_SIZE;  // 00 02, eight bytes, 00.

}  // namespace

Pkcs1Message FindMessage(std::span<const uint8_t> block) {
  uint32_t found = 0;
  uint32_t start = 0;
  for (uint32_t i = 2; i < block.size(); ++i) {
    const uint32_t zero = ct::IsZero(block[i]);
    start = ct::Select(zero & ~found, i + 1, start);
    found |= zero;
  }
  return {ct::IsZero(block[0] | (block[1] ^ 2)) & ~ct::IsLess(start, kShortestPadding), start};
}

// It shifts by each bit of `start` in turn, so that no address depends on it.
void CopyTail(std::span<uint8_t> block, uint32_t start, uint32_t wanted, uint8_t* to) {
  const auto size = static_cast<uint32_t>(block.size());
  for (uint32_t step = 1; step < size; step *= 2) {
    ct::CopyIf(~ct::IsZero(start & step), block.subspan(step), block.data());
  }
  const uint32_t length = wanted & (size - start);
  for (uint32_t i = 0; i + kShortestPadding < size; ++i) {
    to[i] = static_cast<uint8_t>(ct::Select(ct::IsLess(i, length), block[i], to[i]));
  }
}

void DecodePremaster(std::span<const uint8_t> block, uint32_t version, std::span<uint8_t> secret) {
  const std::span<const uint8_t> sent = block.last(kPremasterBytes);
  const Pkcs1Message found = FindMessage(block);
  const auto start = static_cast<uint32_t>(block.size() - kPremasterBytes);
  const uint32_t good =
      found.valid & ct::IsZero((found.start ^ start) | ((sent[0] << 8 | sent[1]) ^ version));
  for (size_t i = 0; i < kPremasterBytes; ++i) {
    secret[i] = static_cast<uint8_t>(ct::Select(good, sent[i], secret[i]));
  }
}

}  // namespace gpussl
