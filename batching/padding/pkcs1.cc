#include "batching/padding/pkcs1.h"

#include <openssl/rsa.h>

#include "batching/padding/constant_time.h"
#include "batching/padding/implicit_rejection.h"
#include "cuda/wiped.h"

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
    const uint32_t shift = ~ct::IsZero(start & step);
    for (uint32_t i = 0; i + step < size; ++i) {
      block[i] = static_cast<uint8_t>(ct::Select(shift, block[i + step], block[i]));
    }
  }
  for (uint32_t i = 0; i + kShortestPadding < size; ++i) {
    to[i] = static_cast<uint8_t>(ct::Select(wanted & ct::IsLess(i + start, size), block[i], to[i]));
  }
}

uint32_t DecodeImplicitly(const BIGNUM* private_exponent, std::span<const uint8_t> ciphertext,
                          std::span<uint8_t> block, uint8_t* to) {
  const auto size = static_cast<uint32_t>(block.size());
  const Pkcs1Message message = FindMessage(block);
  WipedBytes substitute(size);
  const uint32_t substitute_length = DeriveSubstitute(private_exponent, ciphertext, substitute);
  for (uint32_t i = 0; i < size; ++i) {
    block[i] = static_cast<uint8_t>(ct::Select(message.valid, block[i], substitute[i]));
  }
  const uint32_t start = ct::Select(message.valid, message.start, size - substitute_length);
  CopyTail(block, start, ~0U, to);
  return size - start;
}

}  // namespace gpussl
