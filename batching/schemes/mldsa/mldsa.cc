#include "batching/schemes/mldsa/mldsa.h"

#include <openssl/core_names.h>

#include <algorithm>

#include "batching/common/system/private_context.h"
#include "batching/schemes/codec.h"
#include "batching/schemes/evp_key.h"

namespace gpussl {
namespace {

// EncodingOf returns the standard's encoding, which OpenSSL keeps even if the file had only a seed.
WipedBytes EncodingOf(const EVP_PKEY* key) {
  size_t size = 0;
  EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PRIV_KEY, nullptr, 0, &size);
  WipedBytes encoding(std::min(size, kLongestDeviceKey));
  if (size == 0 || EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PRIV_KEY, encoding.data(),
                                                   encoding.size(), &size) != 1) {
    throw std::bad_alloc();
  }
  return encoding;
}

class MldsaKey final : public EvpKey {
 public:
  MldsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info)
      : EvpKey(scheme, info), encoding_(EncodingOf(key())) {}

  [[nodiscard]] Outcome Check(const Request& request, bool /*sign_only*/) const override {
    const bool is_valid = request.operation == Operation::kSign &&
                          request.variant < kMldsaVariants && request.input.size() == kMuBytes;
    return is_valid ? Outcome::kDone : Outcome::kBadInput;
  }

  [[nodiscard]] size_t CopyForDevice(DeviceKeyBytes& to) const override {
    std::ranges::copy(encoding_, to.begin());
    return encoding_.size();
  }

 private:
  [[nodiscard]] Result Compute(const Request& request, std::span<uint8_t> output) const override {
    int is_mu = 1;
    int deterministic = request.variant == kMldsaDeterministic ? 1 : 0;
    const OSSL_PARAM parameters[] = {OSSL_PARAM_construct_int("mu", &is_mu),
                                     OSSL_PARAM_construct_int("deterministic", &deterministic),
                                     OSSL_PARAM_END};
    return SignWhole(request.input, parameters, output);
  }

  const WipedBytes encoding_;
};

class MldsaCodec final : public Codec {
 public:
  MldsaCodec(const Scheme& scheme, std::span<const uint8_t> public_key)
      : Codec({.signature_bytes = scheme.longest_output, .keeps_answers = true}),
        start_(public_key) {
    start_.AddContext({});
  }

  [[nodiscard]] size_t EncodedBytes(const Wish& /*wish*/) const override { return kMuBytes; }

  [[nodiscard]] bool Encode(const Wish& wish, std::span<const uint8_t> message,
                            std::span<uint8_t> mu) const override {
    MuHasher hasher(start_, wish.spare_hash != nullptr ? std::move(*wish.spare_hash) : nullptr);
    hasher.Add(message);
    std::ranges::copy(hasher.Finish(), mu.begin());
    if (wish.spare_hash != nullptr) *wish.spare_hash = std::move(hasher).Release();
    return true;
  }

 private:
  MuHasher start_;
};

}  // namespace

std::unique_ptr<Codec> MakeMldsaCodec(const Scheme& scheme, const X509_ALGOR& /*algorithm*/,
                                      std::span<const uint8_t> public_key) {
  return std::make_unique<MldsaCodec>(scheme, public_key);
}

std::unique_ptr<PrivateKey> OpenMldsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info) {
  return std::make_unique<MldsaKey>(scheme, info);
}

MuHasher::MuHasher(std::span<const uint8_t> public_key) {
  Start();
  Add(public_key);
  const Mu key_digest = Finish();
  Start();
  Add(key_digest);
}

MuHasher::MuHasher(const MuHasher& other, MdCtxPtr spare)
    : hash_(spare ? std::move(spare) : MdCtxPtr(EVP_MD_CTX_new())) {
  if (!hash_ || EVP_MD_CTX_copy_ex(hash_.get(), other.hash_.get()) != 1) throw std::bad_alloc();
}

void MuHasher::Start() {
  const MdPtr shake(EVP_MD_fetch(PrivateContext(), "SHAKE256", nullptr));
  if (!hash_ || !shake || EVP_DigestInit_ex2(hash_.get(), shake.get(), nullptr) != 1) {
    throw std::bad_alloc();
  }
}

void MuHasher::AddContext(std::span<const uint8_t> context) {
  const uint8_t heading[] = {0, static_cast<uint8_t>(context.size())};
  Add(heading);
  Add(context);
}

void MuHasher::Add(std::span<const uint8_t> bytes) {
  if (EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()) != 1) throw std::bad_alloc();
}

Mu MuHasher::Finish() {
  Mu mu;
  if (EVP_DigestFinalXOF(hash_.get(), mu.data(), mu.size()) != 1) throw std::bad_alloc();
  return mu;
}

}  // namespace gpussl
