// RSA's paddings, for a caller that has only the public key.
#include "batching/schemes/codec.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "batching/common/system/errors_hidden.h"
#include "batching/schemes/blinding_source.h"
#include "batching/schemes/rsa/blocks.h"
#include "batching/schemes/rsa/oaep.h"
#include "batching/schemes/rsa/pkcs1.h"
#include "batching/schemes/rsa/rsa.h"
#include "batching/schemes/rsa/signatures.h"

namespace gpussl {
namespace {

using Bytes = std::span<const uint8_t>;

// What an RSA-PSS key's algorithm identifier may demand.
struct Restrictions {
  const Hash* hash = nullptr;
  const Hash* mask_hash = nullptr;
  size_t least_salt = 0;
};

// RFC 4055 leaves SHA-1 unsaid.
const Hash* HashNamedBy(const X509_ALGOR* algorithm) {
  const int nid = algorithm != nullptr ? OBJ_obj2nid(algorithm->algorithm) : NID_sha1;
  const auto found = std::ranges::find(Hashes(), nid, &Hash::nid);
  if (found != Hashes().end()) return &*found;
  throw std::invalid_argument(
      "it is restricted to a hash other than SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512");
}

Restrictions RestrictionsIn(const X509_ALGOR& algorithm) {
  constexpr int64_t kUnsaidSalt = 20;
  if (OBJ_obj2nid(algorithm.algorithm) != NID_rsassaPss || algorithm.parameter == nullptr)
    return {};
  const OsslPtr<RSA_PSS_PARAMS, RSA_PSS_PARAMS_free> given(static_cast<RSA_PSS_PARAMS*>(
      ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(RSA_PSS_PARAMS), algorithm.parameter)));
  if (!given) throw std::invalid_argument("it is damaged");

  OsslPtr<X509_ALGOR, X509_ALGOR_free> mask;
  if (const X509_ALGOR* const generator = given->maskGenAlgorithm) {
    mask.reset(static_cast<X509_ALGOR*>(
        ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(X509_ALGOR), generator->parameter)));
    if (!mask || OBJ_obj2nid(generator->algorithm) != NID_mgf1) {
      throw std::invalid_argument("it is restricted to a mask other than MGF1");
    }
  }
  const int64_t salt =
      given->saltLength != nullptr ? ASN1_INTEGER_get(given->saltLength) : kUnsaidSalt;
  if (salt < 0 || salt > kMostRsaBits) throw std::invalid_argument("it is damaged");
  return {HashNamedBy(given->hashAlgorithm), HashNamedBy(mask.get()), static_cast<size_t>(salt)};
}

// The list is never freed, since threads outlast the exit handlers.
const SignatureDigest& EncodingsOf(const Hash& hash) {
  static const auto* const all = [] {
    auto list = std::make_unique<std::vector<SignatureDigest>>();
    for (const Hash& each : Hashes()) list->emplace_back(each.name);
    return list.release();
  }();
  return (*all)[&hash - Hashes().data()];
}

class RsaCodec final : public Codec {
 public:
  RsaCodec(const BIGNUM* modulus, bool is_pss_only, const Restrictions& restrictions)
      : Codec({.signature_bytes = static_cast<size_t>(BN_num_bytes(modulus)),
               .signs_digests = true,
               .pads = true,
               .is_pss_only = is_pss_only,
               .only_hash = restrictions.hash}),
        bits_(BN_num_bits(modulus)),
        modulus_(BN_num_bytes(modulus)),
        restrictions_(restrictions) {
    BN_bn2bin(modulus, modulus_.data());
  }

  [[nodiscard]] size_t OutputBytes(const Wish& wish) const override {
    return wish.padding == Padding::kTlsPremaster ? kPremasterBytes : modulus_.size();
  }
  [[nodiscard]] size_t EncodedBytes(const Wish& /*wish*/) const override { return modulus_.size(); }
  [[nodiscard]] size_t AnswerBytes(const Wish& wish) const override {
    return modulus_.size() + (RejectsImplicitly(wish) ? sizeof(RejectionSeed) : 0);
  }

  [[nodiscard]] bool Encode(const Wish& wish, Bytes input,
                            std::span<uint8_t> block) const override {
    std::array<uint8_t, kLongestHash> digest;
    if (wish.task == Task::kSignMessage) {
      wish.hash->of({input}, digest.data());
      input = std::span(digest).first(wish.hash->size);
    }
    const bool fits =
        wish.task == Task::kDecrypt ? PadCiphertext(block, input) : PadDigest(wish, input, block);
    return fits && IsBelow(block, modulus_);
  }

  [[nodiscard]] Request RequestFor(const Wish& wish, Bytes block) const override {
    return {.operation = wish.task == Task::kDecrypt ? Operation::kDecrypt : Operation::kSign,
            .variant = RejectsImplicitly(wish) ? kWithRejectionSeed : 0,
            .input = block};
  }

  // Secret: the answer, the output and the result.
  [[nodiscard]] Decoded Decode(const Wish& wish, std::span<uint8_t> answer,
                               std::span<uint8_t> output) const override {
    const std::span<uint8_t> root = answer.first(modulus_.size());
    if (RejectsImplicitly(wish)) {
      Wiped<RejectionSeed> seed;
      std::ranges::copy(answer.last(seed.size()), seed.begin());
      return {ImplicitRejection::DecodeWith(seed, root, output.data())};
    }
    if (wish.padding == Padding::kOaep) {
      if (!wish.label.empty() || &MaskHash(wish) != wish.hash)
        return DecodeRareOaep(wish, root, output);
      const auto [valid, length] = DecodeOaep(wish.hash->size, root, output.data());
      return {length, valid};
    }
    if (wish.padding == Padding::kTlsPremaster) {
      DrawFromKernel(output);
      DecodePremaster(root, wish.tls_version, output);
      return {kPremasterBytes};
    }
    if (wish.padding == Padding::kX931) TakeLesserRoot(root, modulus_);
    return Codec::Decode(wish, root, output);
  }

 private:
  static bool RejectsImplicitly(const Wish& wish) {
    return wish.task == Task::kDecrypt && wish.padding == Padding::kPkcs1;
  }

  [[nodiscard]] size_t SaltBytes(const Wish& wish) const {
    return wish.salt_bytes.value_or(std::max(wish.hash->size, restrictions_.least_salt));
  }

  [[nodiscard]] const Hash& MaskHash(const Wish& wish) const {
    if (wish.mask_hash != nullptr) return *wish.mask_hash;
    return restrictions_.mask_hash != nullptr ? *restrictions_.mask_hash : *wish.hash;
  }

  // OpenSSL's own decoding is slower, and is in constant time too.
  [[nodiscard]] Decoded DecodeRareOaep(const Wish& wish, Bytes block,
                                       std::span<uint8_t> output) const {
    const ErrorsHidden hidden;
    const auto size = static_cast<int>(block.size());
    const int length = RSA_padding_check_PKCS1_OAEP_mgf1(
        output.data(), size, block.data(), size, size, wish.label.data(),
        static_cast<int>(wish.label.size()), EncodingsOf(*wish.hash).method.get(),
        EncodingsOf(MaskHash(wish)).method.get());
    const auto valid = static_cast<uint32_t>(~length >> 31);
    return {valid & static_cast<uint32_t>(length), valid};
  }

  [[nodiscard]] const char* WhyNotForKey(const Wish& wish) const override {
    return wish.task == Task::kDecrypt ? WhyNotDecrypt(wish) : WhyNotSign(wish);
  }

  [[nodiscard]] const char* WhyNotSign(const Wish& wish) const {
    const Hash* const hash = wish.hash;
    const bool hashes = wish.task == Task::kSignMessage;
    if (wish.padding == Padding::kNone) {
      if (hashes) return "to sign a message, an RSA key needs a padding";
      if (wish.input_bytes == modulus_.size()) return nullptr;
      return "with no padding the input must be as long as the modulus";
    }
    if (!hashes && hash != nullptr && wish.input_bytes != hash->size) {
      return "the input is not as long as the digest";
    }
    size_t needed = hash != nullptr ? hash->size : wish.input_bytes;
    switch (wish.padding) {
      case Padding::kPkcs1:
        needed += RSA_PKCS1_PADDING_SIZE + (hash != nullptr ? EncodingsOf(*hash).prefix.size() : 0);
        break;
      case Padding::kPss:
        if (hash == nullptr) return "PSS needs a digest";
        if (SaltBytes(wish) < restrictions_.least_salt) {
          return "the key is restricted to a longer salt";
        }
        if (restrictions_.mask_hash != nullptr && &MaskHash(wish) != restrictions_.mask_hash) {
          return "the key is restricted to another mask";
        }
        // The encoding has one bit less than the modulus, and so sometimes one byte less.
        needed += SaltBytes(wish) + (bits_ % 8 == 1 ? 3 : 2);
        break;
      case Padding::kX931:
        if (hash == nullptr || EncodingsOf(*hash).x931_id < 0) {
          return "X9.31 needs SHA-1, SHA-256, SHA-384 or SHA-512";
        }
        needed += 3;
        break;
      default:
        return "that padding is not for RSA signing";
    }
    return needed <= modulus_.size() ? nullptr : "the key is too short for this input and padding";
  }

  [[nodiscard]] const char* WhyNotDecrypt(const Wish& wish) const {
    if (wish.input_bytes == 0 || wish.input_bytes > modulus_.size()) {
      return "the ciphertext is empty or longer than the modulus";
    }
    switch (wish.padding) {
      case Padding::kNone:
      case Padding::kPkcs1:
        return nullptr;
      case Padding::kOaep:
        if (wish.hash == nullptr) return "OAEP needs a digest";
        if (2 * wish.hash->size + 2 > modulus_.size())
          return "the key is too short for this digest";
        return nullptr;
      case Padding::kTlsPremaster:
        return wish.tls_version != 0 ? nullptr
                                     : "a premaster secret needs the client's tls_version";
      default:
        return "that padding is not for RSA decryption";
    }
  }

  [[nodiscard]] bool PadDigest(const Wish& wish, Bytes digest, std::span<uint8_t> block) const {
    if (wish.padding == Padding::kNone) return PadForSigning(block, digest, RSA_NO_PADDING);
    if (wish.hash == nullptr) return PadForSigning(block, digest, RSA_PKCS1_PADDING);
    if (wish.padding != Padding::kPss) {
      const int padding = wish.padding == Padding::kX931 ? RSA_X931_PADDING : RSA_PKCS1_PADDING;
      return EncodingsOf(*wish.hash).Encode(digest, padding, block);
    }
    std::array<uint8_t, kMostRsaBits / 8> room;
    const std::span<uint8_t> salt = std::span(room).first(SaltBytes(wish));
    DrawFromKernel(salt);
    EncodePss(*wish.hash, MaskHash(wish), digest, salt, bits_, block);
    return true;
  }

  const int bits_;
  std::vector<uint8_t> modulus_;
  const Restrictions restrictions_;
};

}  // namespace

std::unique_ptr<Codec> MakeRsaCodec(const Scheme& /*scheme*/, const X509_ALGOR& algorithm,
                                    Bytes public_key) {
  const ErrorsHidden hidden;
  const uint8_t* at = public_key.data();
  const OsslPtr<RSA, RSA_free> key(d2i_RSAPublicKey(nullptr, &at, std::ssize(public_key)));
  if (!key) throw std::invalid_argument("it is damaged");
  const bool is_pss_only = OBJ_obj2nid(algorithm.algorithm) == NID_rsassaPss;
  return std::make_unique<RsaCodec>(RSA_get0_n(key.get()), is_pss_only, RestrictionsIn(algorithm));
}

}  // namespace gpussl
