#include "batching/payloads/rsa_padding.h"

#include <openssl/rand.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>

#include "batching/common/padding/blocks.h"
#include "batching/common/padding/constant_time.h"
#include "batching/common/padding/oaep.h"
#include "batching/common/padding/pkcs1.h"
#include "batching/common/system/private_context.h"

namespace gpussl::api {
namespace {

struct Digest {
  explicit Digest(const char* name) : method(EVP_MD_fetch(PrivateContext(), name, nullptr)) {
    const OsslPtr<X509_SIG, X509_SIG_free> info(X509_SIG_new());
    if (!method || !info) throw std::bad_alloc();
    size = EVP_MD_get_size(method.get());
    x931_id = RSA_X931_hash_id(EVP_MD_get_type(method.get()));

    X509_ALGOR* algorithm = nullptr;
    ASN1_OCTET_STRING* value = nullptr;
    X509_SIG_getm(info.get(), &algorithm, &value);
    std::array<uint8_t, 128> der = {};
    uint8_t* end = der.data();
    if (X509_ALGOR_set0(algorithm, OBJ_nid2obj(EVP_MD_get_type(method.get())), V_ASN1_NULL,
                        nullptr) != 1 ||
        ASN1_OCTET_STRING_set(value, der.data(), static_cast<int>(size)) != 1 ||
        i2d_X509_SIG(info.get(), &end) <= 0) {
      throw std::bad_alloc();
    }
    prefix.assign(der.data(), end - size);
  }

  MdPtr method;
  size_t size = 0;
  int x931_id = -1;
  std::vector<uint8_t> prefix;  // Of a DigestInfo.
};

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

bool EncodeSignature(const gpussl_message& message, const RsaKey& key,
                     std::span<const uint8_t> input, std::span<uint8_t> block) {
  const Digest* const digest = DigestOf(message);
  if (message.padding == GPUSSL_PADDING_NONE) return PadForSigning(block, input, RSA_NO_PADDING);
  if (digest == nullptr) return PadForSigning(block, input, RSA_PKCS1_PADDING);
  if (message.padding == GPUSSL_PADDING_PSS) {
    if (RSA_padding_add_PKCS1_PSS_mgf1(key.rsa.get(), block.data(), input.data(),
                                       digest->method.get(), nullptr,
                                       static_cast<int>(SaltOf(message, *digest))) != 1) {
      throw std::bad_alloc();
    }
    return true;
  }
  std::array<uint8_t, 128> whole;
  const bool x931 = message.padding == GPUSSL_PADDING_X931;
  uint8_t* end = x931 ? whole.data() : std::ranges::copy(digest->prefix, whole.data()).out;
  end = std::ranges::copy(input, end).out;
  if (x931) *end++ = static_cast<uint8_t>(digest->x931_id);
  return PadForSigning(block, {whole.data(), end}, x931 ? RSA_X931_PADDING : RSA_PKCS1_PADDING);
}

void DecodePremaster(std::span<const uint8_t> block, uint32_t version, std::span<uint8_t> secret) {
  if (RAND_priv_bytes_ex(PrivateContext(), secret.data(), secret.size(), 0) != 1) {
    throw std::bad_alloc();
  }
  const std::span<const uint8_t> sent = block.last(kPremasterBytes);
  const Pkcs1Message found = FindMessage(block);
  const auto start = static_cast<uint32_t>(block.size() - kPremasterBytes);
  const uint32_t good =
      found.valid & ct::IsZero((found.start ^ start) | ((sent[0] << 8 | sent[1]) ^ version));
  for (size_t i = 0; i < kPremasterBytes; ++i) {
    secret[i] = static_cast<uint8_t>(ct::Select(good, sent[i], secret[i]));
  }
}

}  // namespace

const char* WhyNotRsa(const gpussl_message& message, const RsaKey& key) {
  if (message.digest > GPUSSL_DIGEST_SHA512) return "the digest is unknown";
  if (key.pss_only && message.padding != GPUSSL_PADDING_PSS) {
    return "an RSA-PSS key is only for PSS";
  }
  return (message.operation == GPUSSL_RSA_SIGN ? WhyNotSign : WhyNotDecrypt)(message, key,
                                                                             DigestOf(message));
}

bool EncodeBlock(const gpussl_message& message, const RsaKey& key, std::span<const uint8_t> input,
                 std::span<uint8_t> block) {
  const bool signs = message.operation == GPUSSL_RSA_SIGN;
  return (signs ? EncodeSignature(message, key, input, block) : PadCiphertext(block, input)) &&
         IsBelow(block, key.modulus);
}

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
  DecodePremaster(raised, message.tls_version, output);
  return {kPremasterBytes, GPUSSL_OK};
}

}  // namespace gpussl::api
