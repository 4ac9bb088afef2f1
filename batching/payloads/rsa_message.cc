#include "batching/payloads/rsa_message.h"

#include <openssl/err.h>

#include <algorithm>

#include "batching/schemes/blinding_source.h"
#include "batching/schemes/rsa/blocks.h"
#include "batching/schemes/rsa/oaep.h"
#include "batching/schemes/rsa/pkcs1.h"
#include "batching/schemes/rsa/signatures.h"

namespace gpussl::payloads {
namespace {

using Digest = SignatureDigest;

const Digest* DigestOf(const gpussl_message& message) {
  static const auto& all = *new std::array{Digest("SHA1"), Digest("SHA224"), Digest("SHA256"),
                                           Digest("SHA384"), Digest("SHA512")};
  return message.digest == GPUSSL_DIGEST_NONE ? nullptr : &all.at(message.digest - 1);
}

size_t SaltOf(const gpussl_message& message, const Digest& digest) {
  if (message.salt_length == GPUSSL_NO_SALT) return 0;
  return message.salt_length != 0 ? message.salt_length : digest.size;
}

const char* WhyNotSign(const gpussl_message& message, const RsaKey& key, const Digest* digest) {
  const size_t size = key.modulus.size();
  if (message.padding == GPUSSL_PADDING_NONE) {
    return message.input_length == size
               ? nullptr
               : "with no padding the input must be as long as the modulus";
  }
  if (digest != nullptr && message.input_length != digest->size) {
    return "the input is not as long as the digest";
  }
  size_t needed = message.input_length;
  switch (message.padding) {
    case GPUSSL_PADDING_PKCS1:
      needed += RSA_PKCS1_PADDING_SIZE + (digest != nullptr ? digest->prefix.size() : 0);
      break;
    case GPUSSL_PADDING_PSS:
      if (digest == nullptr) return "PSS needs a digest";
      needed += SaltOf(message, *digest) + (RSA_bits(key.rsa.get()) % 8 == 1 ? 3 : 2);
      break;
    case GPUSSL_PADDING_X931:
      if (digest == nullptr || digest->x931_id < 0) {
        return "X9.31 needs SHA-1, SHA-256, SHA-384 or SHA-512";
      }
      needed += 3;
      break;
    default:
      return "that padding is not for RSA signing";
  }
  return needed <= size ? nullptr : "the key is too short for this input and padding";
}

const char* WhyNotDecrypt(const gpussl_message& message, const RsaKey& key, const Digest* digest) {
  if (message.input_length == 0 || message.input_length > key.modulus.size()) {
    return "the ciphertext is empty or longer than the modulus";
  }
  switch (message.padding) {
    case GPUSSL_PADDING_NONE:
    case GPUSSL_PADDING_PKCS1:
      return nullptr;
    case GPUSSL_PADDING_OAEP:
      if (digest == nullptr) return "OAEP needs a digest";
      return 2 * digest->size + 2 <= key.modulus.size() ? nullptr
                                                        : "the key is too short for this digest";
    case GPUSSL_PADDING_TLS_PREMASTER:
      return message.tls_version != 0 ? nullptr
                                      : "a premaster secret needs the client's tls_version";
    default:
      return "that padding is not for RSA decryption";
  }
}

bool EncodeBlock(const gpussl_message& message, const RsaKey& key, std::span<const uint8_t> input,
                 std::span<uint8_t> block) {
  if (message.operation == GPUSSL_RSA_DECRYPT) return PadCiphertext(block, input);
  if (message.padding == GPUSSL_PADDING_NONE) return PadForSigning(block, input, RSA_NO_PADDING);
  const Digest* const digest = DigestOf(message);
  if (digest == nullptr) return PadForSigning(block, input, RSA_PKCS1_PADDING);
  if (message.padding != GPUSSL_PADDING_PSS) {
    const bool x931 = message.padding == GPUSSL_PADDING_X931;
    return digest->Encode(input, x931 ? RSA_X931_PADDING : RSA_PKCS1_PADDING, block);
  }
  std::vector<uint8_t> salt(SaltOf(message, *digest));
  DrawFromKernel(salt);
  digest->EncodePss(input, salt, RSA_bits(key.rsa.get()), block);
  return true;
}

// DecodeBlock turns `raised`, which it overwrites, into `output`, which starts as zeros.
//
// Secret: `raised`, the output and the result.
gpussl_result DecodeBlock(const gpussl_message& message, const RsaKey& key,
                          std::span<const uint8_t> encoded, std::span<uint8_t> raised,
                          std::span<uint8_t> output) {
  if (message.operation == GPUSSL_RSA_SIGN || message.padding == GPUSSL_PADDING_NONE) {
    if (message.padding == GPUSSL_PADDING_X931) TakeLesserRoot(raised, key.modulus);
    std::ranges::copy(raised, output.begin());
    return {raised.size(), GPUSSL_OK};
  }
  if (message.padding == GPUSSL_PADDING_OAEP) {
    const auto [valid, length] = DecodeOaep(DigestOf(message)->size, raised, output.data());
    return {length, static_cast<gpussl_status>(~valid & GPUSSL_BAD_PADDING)};
  }
  if (message.padding == GPUSSL_PADDING_PKCS1) {
    return {key.rejection.Decode(encoded, raised, output.data()), GPUSSL_OK};
  }
  DrawFromKernel(output);
  DecodePremaster(raised, message.tls_version, output);
  return {kPremasterBytes, GPUSSL_OK};
}

// With an input below the modulus, OpenSSL fails only on a key that is no key, or for want of
// memory. It may then have no room even to say so.
bool KeyWasAtFault() {
  const auto error = ERR_peek_error();
  ERR_clear_error();
  const int reason = ERR_GET_REASON(error);
  return ERR_GET_LIB(error) == ERR_LIB_BN &&
         (reason == BN_R_CALLED_WITH_EVEN_MODULUS || reason == BN_R_NO_INVERSE ||
          reason == BN_R_DIV_BY_ZERO || reason == BN_R_TOO_MANY_ITERATIONS);
}

}  // namespace

const char* WhyNotRsa(const gpussl_message& message, const RsaKey* key) {
  if (message.digest > GPUSSL_DIGEST_SHA512) return "the digest is unknown";
  if (key->pss_only && message.padding != GPUSSL_PADDING_PSS) {
    return "an RSA-PSS key is only for PSS";
  }
  const auto why_not = message.operation == GPUSSL_RSA_SIGN ? WhyNotSign : WhyNotDecrypt;
  return why_not(message, *key, DigestOf(message));
}

uint64_t RsaOutputSize(const gpussl_message& message, const RsaKey* key) {
  return message.padding == GPUSSL_PADDING_TLS_PREMASTER ? kPremasterBytes : key->modulus.size();
}

bool EncodeRsa(const Progress& message, const RsaKey& key, std::span<uint8_t> encoded,
               std::span<uint8_t> spare) {
  const Submission& submission = message.submission();
  const std::span<uint8_t> input = spare.first(message.message().input_length);
  submission.Copy(input.data(), message.input(), input.size(), submission.places.input);
  return EncodeBlock(message.message(), key, input, encoded) && IsBelow(encoded, key.modulus);
}

void DecodeRsa(Progress& message, const RsaKey& key, std::span<const uint8_t> encoded,
               std::span<uint8_t> raised, std::span<uint8_t> spare) {
  const Submission& submission = message.submission();
  const std::span<uint8_t> output = spare.first(RsaOutputSize(message.message(), &key));
  std::ranges::fill(output, 0);
  const gpussl_result result = DecodeBlock(message.message(), key, encoded, raised, output);
  message.Fail(GPUSSL_DEVICE_ERROR);  // A copy that fails may have spoilt an input in place.
  submission.Copy(message.output(), output.data(), output.size(), submission.places.output);
  message.Finish(result);
}

bool FinishRsaOnCpu(Progress& message, CipherContext& /*cipher*/) {
  const RsaKey& key = message.submission().KeyOf(message.message());
  const size_t size = key.modulus.size();
  WipedBytes memory(3 * size);
  const auto third = [&](size_t i) { return std::span(memory).subspan(i * size, size); };
  if (EncodeRsa(message, key, third(0), third(2))) {
    if (RSA_private_encrypt(static_cast<int>(size), third(0).data(), third(1).data(), key.rsa.get(),
                            RSA_NO_PADDING) > 0) {
      DecodeRsa(message, key, third(0), third(1), third(2));
      return true;
    }
    if (!KeyWasAtFault()) throw std::bad_alloc();
  }
  message.Fail(GPUSSL_BAD_INPUT);
  return false;
}

}  // namespace gpussl::payloads
