#include "batching/schemes/ecdsa/ecdsa.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>

#include <algorithm>
#include <array>
#include <climits>
#include <stdexcept>

#include "batching/common/system/private_context.h"
#include "batching/schemes/codec.h"
#include "batching/schemes/evp_key.h"
#include "batching/schemes/spares.h"

namespace gpussl {
namespace {

using SignaturePtr = OsslPtr<ECDSA_SIG, ECDSA_SIG_free>;

constexpr unsigned long kFirstWithRfc6979 = 0x30200000;
constexpr size_t kLongestDer = LongestEcdsaDer(2 * 66);

class EcdsaKey final : public EvpKey {
 public:
  EcdsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info)
      : EvpKey(scheme, info), scalar_(scheme.longest_output / 2) {
    BIGNUM* number = nullptr;
    EVP_PKEY_get_bn_param(key(), OSSL_PKEY_PARAM_PRIV_KEY, &number);
    const BignumPtr d(number);
    if (!d || BN_bn2binpad(d.get(), scalar_.data(), static_cast<int>(scalar_.size())) < 0) {
      throw std::bad_alloc();
    }
  }

  [[nodiscard]] Outcome Check(const Request& request, bool /*sign_only*/) const override {
    // An older OpenSSL would ignore the wish, and take a fresh nonce.
    const bool has_variant = request.variant == 0 || (request.variant <= INT_MAX &&
                                                      OpenSSL_version_num() >= kFirstWithRfc6979);
    const bool is_valid = request.operation == Operation::kSign && has_variant &&
                          request.input.size() <= kLongestEcdsaDigest;
    return is_valid ? Outcome::kDone : Outcome::kBadInput;
  }

  // The kernels take the scalar, big-endian and as long as the order.
  [[nodiscard]] size_t CopyForDevice(DeviceKeyBytes& to) const override {
    std::ranges::copy(scalar_, to.begin());
    return scalar_.size();
  }

 private:
  [[nodiscard]] Result Compute(const Request& request, std::span<uint8_t> output) const override {
    const bool is_usual = request.variant == 0;
    PkeyCtxPtr context = is_usual ? contexts_.Take() : nullptr;
    if (!context) context = NewContext(static_cast<int>(request.variant));

    std::array<uint8_t, kLongestDer> der = {};
    size_t size = der.size();
    const uint8_t* const digest = request.input.empty() ? der.data() : request.input.data();
    if (!context ||
        EVP_PKEY_sign(context.get(), der.data(), &size, digest, request.input.size()) != 1) {
      return {Outcome::kBadInput};
    }
    if (is_usual) contexts_.Return(std::move(context));

    const uint8_t* at = der.data();
    const SignaturePtr signature(d2i_ECDSA_SIG(nullptr, &at, static_cast<long>(size)));
    if (!signature) throw std::bad_alloc();
    const auto half = static_cast<int>(scheme().longest_output / 2);
    BN_bn2binpad(ECDSA_SIG_get0_r(signature.get()), output.data(), half);
    BN_bn2binpad(ECDSA_SIG_get0_s(signature.get()), output.data() + half, half);
    return {Outcome::kDone, scheme().longest_output};
  }

  // NewContext returns null for a digest that OpenSSL does not take.
  [[nodiscard]] PkeyCtxPtr NewContext(int nonce_digest) const {
    PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), key(), nullptr));
    if (!context || EVP_PKEY_sign_init(context.get()) != 1) throw std::bad_alloc();
    if (nonce_digest == 0) return context;

    const char* const name = OBJ_nid2sn(nonce_digest);
    if (name == nullptr) return nullptr;
    unsigned deterministic = 1;
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, const_cast<char*>(name), 0),
        OSSL_PARAM_construct_uint("nonce-type", &deterministic), OSSL_PARAM_END};
    return EVP_PKEY_CTX_set_params(context.get(), parameters) == 1 ? std::move(context) : nullptr;
  }

  WipedBytes scalar_;
  mutable Spares<PkeyCtxPtr> contexts_;
};

class EcdsaCodec final : public Codec {
 public:
  explicit EcdsaCodec(const Scheme& scheme)
      : Codec({.signature_bytes = LongestEcdsaDer(scheme.longest_output),
               .raw_bytes = scheme.longest_output,
               .signs_digests = true}) {}

  [[nodiscard]] size_t OutputBytes(const Wish& wish) const override {
    return wish.is_raw ? traits().raw_bytes : traits().signature_bytes;
  }
  [[nodiscard]] size_t EncodedBytes(const Wish& wish) const override {
    return wish.hash != nullptr ? wish.hash->size : wish.input_bytes;
  }
  [[nodiscard]] size_t AnswerBytes(const Wish& /*wish*/) const override {
    return traits().raw_bytes;
  }

  [[nodiscard]] bool Encode(const Wish& wish, std::span<const uint8_t> input,
                            std::span<uint8_t> digest) const override {
    if (wish.task == Task::kSignMessage) {
      wish.hash->of({input}, digest.data());
    } else {
      std::ranges::copy(input, digest.begin());
    }
    return true;
  }

  [[nodiscard]] Decoded Decode(const Wish& wish, std::span<uint8_t> answer,
                               std::span<uint8_t> output) const override {
    return wish.is_raw ? Codec::Decode(wish, answer, output) : Decoded{EcdsaToDer(answer, output)};
  }

 private:
  // ECDSA would sign the first bytes of a longer input and ignore the rest, which must not pass for
  // signing a message.
  [[nodiscard]] const char* WhyNotForKey(const Wish& wish) const override {
    if (wish.task == Task::kSignMessage) return nullptr;
    if (wish.hash != nullptr) {
      return wish.input_bytes == wish.hash->size ? nullptr
                                                 : "the input is not as long as the digest";
    }
    const bool may_be_digest = wish.input_bytes != 0 && wish.input_bytes <= kLongestHash;
    return may_be_digest ? nullptr : "a digest has 1 to 64 bytes";
  }
};

}  // namespace

std::unique_ptr<Codec> MakeEcdsaCodec(const Scheme& scheme, const X509_ALGOR& /*algorithm*/,
                                      std::span<const uint8_t> /*public_key*/) {
  return std::make_unique<EcdsaCodec>(scheme);
}

std::unique_ptr<PrivateKey> OpenEcdsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info) {
  return std::make_unique<EcdsaKey>(scheme, info);
}

// OpenSSL's encoder allocates five times, and takes longer than all else that the host does for a
// GPU's signature.
size_t EcdsaToDer(std::span<const uint8_t> raw, std::span<uint8_t> der) {
  constexpr uint8_t kSequence = V_ASN1_SEQUENCE | V_ASN1_CONSTRUCTED;
  constexpr size_t kLongestShortLength = 127;
  std::span<const uint8_t> numbers[] = {raw.first(raw.size() / 2), raw.last(raw.size() / 2)};
  const auto length_of = [](std::span<const uint8_t> number) {
    return number.size() + (number[0] >> 7);
  };
  size_t length = 0;
  for (std::span<const uint8_t>& number : numbers) {
    while (number.size() > 1 && number[0] == 0) number = number.subspan(1);
    length += 2 + length_of(number);
  }
  const size_t size = length + (length > kLongestShortLength ? 3 : 2);
  if (size > der.size()) throw std::length_error("there is no room for a signature");

  uint8_t* at = der.data();
  *at++ = kSequence;
  if (length > kLongestShortLength) *at++ = 0x81;
  *at++ = static_cast<uint8_t>(length);
  for (const std::span<const uint8_t> number : numbers) {
    *at++ = V_ASN1_INTEGER;
    *at++ = static_cast<uint8_t>(length_of(number));
    *at = 0;  // It stays only before a top bit, which would be a sign.
    at = std::copy(number.begin(), number.end(), at + (number[0] >> 7));
  }
  return size;
}

}  // namespace gpussl
