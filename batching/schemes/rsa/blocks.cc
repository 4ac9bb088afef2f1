#include "batching/schemes/rsa/blocks.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace gpussl {

bool IsBelow(std::span<const uint8_t> block, std::span<const uint8_t> modulus) {
  return std::memcmp(block.data(), modulus.data(), block.size()) < 0;
}

bool PadForSigning(std::span<uint8_t> block, std::span<const uint8_t> message, int padding) {
  if (message.size() > block.size()) return false;
  const auto size = static_cast<int>(block.size());
  const auto length = static_cast<int>(message.size());
  switch (padding) {
    case RSA_PKCS1_PADDING:
      return length <= size - RSA_PKCS1_PADDING_SIZE &&
             RSA_padding_add_PKCS1_type_1(block.data(), size, message.data(), length) == 1;
    case RSA_X931_PADDING:
      return length <= size - 2 &&
             RSA_padding_add_X931(block.data(), size, message.data(), length) == 1;
    case RSA_NO_PADDING:
      return length == size &&
             RSA_padding_add_none(block.data(), size, message.data(), length) == 1;
    default:
      return false;
  }
}

bool PadCiphertext(std::span<uint8_t> block, std::span<const uint8_t> ciphertext) {
  if (ciphertext.empty() || ciphertext.size() > block.size()) return false;
  std::ranges::fill(block.first(block.size() - ciphertext.size()), 0);
  std::ranges::copy(ciphertext, block.last(ciphertext.size()).begin());
  return true;
}

void TakeLesserRoot(std::span<uint8_t> signature, std::span<const uint8_t> modulus) {
  std::vector<uint8_t> other(modulus.size());
  int borrow = 0;
  for (size_t i = signature.size(); i-- > 0;) {
    const int difference = modulus[i] - signature[i] - borrow;
    other[i] = static_cast<uint8_t>(difference);
    borrow = difference < 0 ? 1 : 0;
  }
  if (IsBelow(other, signature)) std::ranges::copy(other, signature.begin());
}

}  // namespace gpussl
