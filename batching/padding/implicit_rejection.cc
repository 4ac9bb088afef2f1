#include "batching/padding/implicit_rejection.h"

#include <openssl/rsa.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string_view>

#include "batching/padding/constant_time.h"
#include "cuda/wiped.h"

namespace gpussl {
namespace {

using Digest = Wiped<std::array<uint8_t, SHA256_DIGEST_LENGTH>>;
using HashState = Wiped<SHA256_CTX>;

Digest Finish(HashState state, std::span<const uint8_t> data) {
  Digest digest;
  SHA256_Update(&state, data.data(), data.size());
  SHA256_Final(digest.data(), &state);
  return digest;
}

// A decryption takes up to 25 short HMACs. Through EVP, whose contexts allocate and share reference
// counts, they would cost several times all the rest of its time on the CPU.
class Hmac {
 public:
  explicit Hmac(const Digest& key) : inner_(Keyed(key, 0x36)), outer_(Keyed(key, 0x5c)) {}

  [[nodiscard]] Digest Of(std::span<const uint8_t> data) const {
    return Finish(outer_, Finish(inner_, data));
  }

  // Expand fills `output` with HMACs of a counter, the label and the output's length in bits.
  void Expand(std::string_view label, std::span<uint8_t> output) const {
    std::array<uint8_t, 16> input = {};
    std::ranges::copy(label, &input[2]);
    input.at(2 + label.size()) = static_cast<uint8_t>(output.size() * 8 >> 8);
    input.at(3 + label.size()) = static_cast<uint8_t>(output.size() * 8);
    for (size_t done = 0; done < output.size(); done += sizeof(Digest), ++input[1]) {
      const Digest part = Of(std::span(input).first(4 + label.size()));
      std::copy_n(part.begin(), std::min(part.size(), output.size() - done), &output[done]);
    }
  }

 private:
  static HashState Keyed(const Digest& key, uint8_t pad) {
    Wiped<std::array<uint8_t, SHA256_CBLOCK>> block;
    std::ranges::copy(key, block.begin());
    for (uint8_t& byte : block) byte ^= pad;
    HashState state;
    SHA256_Init(&state);
    SHA256_Update(&state, block.data(), block.size());
    return state;
  }

  const HashState inner_, outer_;
};

}  // namespace

uint32_t DeriveSubstitute(const BIGNUM* private_exponent, std::span<const uint8_t> ciphertext,
                          std::span<uint8_t> block) {
  if (private_exponent == nullptr ||
      BN_bn2binpad(private_exponent, block.data(), static_cast<int>(block.size())) < 0) {
    throw std::runtime_error("the key has no usable private exponent");
  }
  HashState empty;
  SHA256_Init(&empty);
  const Hmac generator(Hmac(Finish(empty, block)).Of(ciphertext));
  generator.Expand("message", block);

  // The length is the last of 128 candidates that leaves room for padding.
  Wiped<std::array<uint8_t, 256>> candidates;
  generator.Expand("length", candidates);
  const auto too_long = static_cast<uint32_t>(block.size()) - RSA_PKCS1_PADDING_SIZE + 1;
  const uint32_t mask = (1U << std::bit_width(too_long)) - 1;
  uint32_t length = 0;
  for (size_t i = 0; i < candidates.size(); i += 2) {
    const uint32_t candidate = (candidates[i] << 8 | candidates[i + 1]) & mask;
    length = ct::Select(ct::IsLess(candidate, too_long), candidate, length);
  }
  return length;
}

}  // namespace gpussl
