#include "provider/implicit_rejection.h"

#include <openssl/hmac.h>
#include <openssl/rsa.h>

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string_view>

#include "batching/system/ossl_ptr.h"
#include "cuda/wiped.h"
#include "provider/constant_time.h"

namespace gpussl {
namespace {

using Digest = Wiped<std::array<uint8_t, 32>>;

void Require(bool ok) {
  if (!ok) throw std::runtime_error("OpenSSL failed to derive a substitute message");
}

class Hmac {
 public:
  Hmac(const EVP_MD* digest, const Digest& key) : context_(HMAC_CTX_new()) {
    Require(context_ && HMAC_Init_ex(context_.get(), key.data(), static_cast<int>(key.size()),
                                     digest, nullptr) == 1);
  }

  Digest Of(std::span<const uint8_t> data) {
    Digest result;
    Require(HMAC_Init_ex(context_.get(), nullptr, 0, nullptr, nullptr) == 1 &&
            HMAC_Update(context_.get(), data.data(), data.size()) == 1 &&
            HMAC_Final(context_.get(), result.data(), nullptr) == 1);
    return result;
  }

  // Expand fills `output` with HMACs of a counter, the label and the output's length in bits.
  void Expand(std::string_view label, std::span<uint8_t> output) {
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
  OsslPtr<HMAC_CTX, HMAC_CTX_free> context_;
};

}  // namespace

uint32_t DeriveSubstitute(OSSL_LIB_CTX* context, const BIGNUM* private_exponent,
                          std::span<const uint8_t> ciphertext, std::span<uint8_t> block) {
  const MdPtr sha256(EVP_MD_fetch(context, "SHA256", nullptr));
  Digest exponent_hash;
  Require(sha256 && private_exponent != nullptr &&
          BN_bn2binpad(private_exponent, block.data(), static_cast<int>(block.size())) >= 0 &&
          EVP_Digest(block.data(), block.size(), exponent_hash.data(), nullptr, sha256.get(),
                     nullptr) == 1);
  Hmac generator(sha256.get(), Hmac(sha256.get(), exponent_hash).Of(ciphertext));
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
