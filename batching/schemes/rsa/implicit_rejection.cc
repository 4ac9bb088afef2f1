#include "batching/schemes/rsa/implicit_rejection.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string_view>

#include "batching/schemes/rsa/constant_time.h"
#include "batching/schemes/rsa/pkcs1.h"

namespace gpussl {
namespace {

using Digest = Wiped<std::array<uint8_t, SHA256_DIGEST_LENGTH>>;
using HashState = Wiped<SHA256_CTX>;
using HashBlock = Wiped<std::array<uint8_t, SHA256_CBLOCK>>;

Digest Finish(HashState state, std::span<const uint8_t> data) {
  Digest digest;
  SHA256_Update(&state, data.data(), data.size());
  SHA256_Final(digest.data(), &state);
  return digest;
}

KeyedSha256 KeyedBy(const Digest& key) {
  KeyedSha256 keyed;
  for (const auto& [state, pad] : {std::pair(&keyed.inner, 0x36), std::pair(&keyed.outer, 0x5c)}) {
    HashBlock block;
    std::ranges::copy(key, block.begin());
    for (uint8_t& byte : block) byte ^= pad;
    SHA256_Init(state);
    SHA256_Update(state, block.data(), block.size());
  }
  return keyed;
}

void StoreBigEndian16(size_t value, uint8_t* to) {
  to[0] = static_cast<uint8_t>(value >> 8);
  to[1] = static_cast<uint8_t>(value);
}

// LastBlock has SHA-256's padding for `length` bytes that follow the key's block.
HashBlock LastBlock(size_t length) {
  HashBlock block;
  block.at(length) = 0x80;
  StoreBigEndian16(8 * (SHA256_CBLOCK + length), &block[SHA256_CBLOCK - 2]);
  return block;
}

// Expand fills `output` with HMACs of a counter, the label and the output's length in bits. Padding
// their blocks once, and not for each, halves its time.
void Expand(const KeyedSha256& key, std::string_view label, std::span<uint8_t> output) {
  HashBlock inner = LastBlock(label.size() + 4);
  std::ranges::copy(label, &inner[2]);
  StoreBigEndian16(8 * output.size(), &inner[2 + label.size()]);
  HashBlock outer = LastBlock(sizeof(Digest));
  HashState state;
  const auto digest_into_outer = [&](const SHA256_CTX& start, const HashBlock& block) {
    std::ranges::copy(start.h, state.h);
    SHA256_Transform(&state, block.data());
    for (uint32_t& word : state.h) word = __builtin_bswap32(word);
    std::memcpy(outer.data(), state.h, sizeof(Digest));
  };
  for (size_t done = 0; done < output.size(); done += sizeof(Digest)) {
    StoreBigEndian16(done / sizeof(Digest), inner.data());
    digest_into_outer(key.inner, inner);
    digest_into_outer(key.outer, outer);
    std::copy_n(outer.begin(), std::min(sizeof(Digest), output.size() - done), &output[done]);
  }
}

// The length is the last of 128 candidates that leaves room for padding.
uint32_t DeriveLength(const KeyedSha256& generator, uint32_t size) {
  Wiped<std::array<uint8_t, 256>> candidates;
  Expand(generator, "length", candidates);
  const uint32_t too_long = size - RSA_PKCS1_PADDING_SIZE + 1;
  const uint32_t mask = (1U << std::bit_width(too_long)) - 1;
  uint32_t length = 0;
  for (size_t i = 0; i < candidates.size(); i += 2) {
    const uint32_t candidate = (candidates[i] << 8 | candidates[i + 1]) & mask;
    length = ct::Select(ct::IsLess(candidate, too_long), candidate, length);
  }
  return length;
}

}  // namespace

ImplicitRejection::ImplicitRejection(const BIGNUM* private_exponent, size_t size) {
  WipedBytes bytes(size);
  if (private_exponent == nullptr ||
      BN_bn2binpad(private_exponent, bytes.data(), static_cast<int>(size)) < 0) {
    return;
  }
  HashState empty;
  SHA256_Init(&empty);
  key_ = KeyedBy(Finish(empty, bytes));
}

Wiped<RejectionSeed> ImplicitRejection::SeedFor(std::span<const uint8_t> ciphertext) const {
  if (!key_) throw std::runtime_error("the key has no usable private exponent");
  return Finish(key_->outer, Finish(key_->inner, ciphertext));
}

uint32_t ImplicitRejection::DecodeWith(const Wiped<RejectionSeed>& seed, std::span<uint8_t> block,
                                       uint8_t* to) {
  const auto size = static_cast<uint32_t>(block.size());
  const KeyedSha256 generator = KeyedBy(seed);
  WipedBytes substitute(size);
  Expand(generator, "message", substitute);

  const Pkcs1Message message = FindMessage(block);
  ct::CopyIf(~message.valid, substitute, block.data());
  const uint32_t start =
      ct::Select(message.valid, message.start, size - DeriveLength(generator, size));
  CopyTail(block, start, ~0U, to);
  return size - start;
}

}  // namespace gpussl
