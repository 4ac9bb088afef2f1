#include "batching/schemes/eddsa/eddsa.h"

#include <algorithm>

#include "batching/common/system/private_context.h"
#include "batching/schemes/codec.h"
#include "batching/schemes/evp_key.h"

namespace gpussl {
namespace {

// An older OpenSSL would ignore the parameters, and sign as the pure instance does.
constexpr unsigned long kLeastOpenSsl[] = {0, 0x30200000, 0x30200000, 0x30400000};
constexpr const char* kInstanceNames[] = {"Ed25519", "Ed25519ctx", "Ed25519ph", "Ed25519ph"};

uint32_t InstanceOf(const Request& request) { return request.variant & 0xff; }
uint32_t ContextBytesOf(const Request& request) { return request.variant >> 8; }

class EddsaKey final : public EvpKey {
 public:
  EddsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info) : EvpKey(scheme, info) {}

  [[nodiscard]] Outcome Check(const Request& request, bool /*sign_only*/) const override {
    const uint32_t instance = InstanceOf(request);
    const uint32_t longest_context = instance == 0 ? 0 : UINT8_MAX;
    const bool is_valid =
        request.operation == Operation::kSign && instance < std::size(kLeastOpenSsl) &&
        OpenSSL_version_num() >= kLeastOpenSsl[instance] &&
        ContextBytesOf(request) <= std::min<size_t>(longest_context, request.input.size()) &&
        request.input.size() <= scheme().longest_input;
    return is_valid ? Outcome::kDone : Outcome::kBadInput;
  }

 private:
  [[nodiscard]] Result Compute(const Request& request, std::span<uint8_t> output) const override {
    if (request.variant == 0) return SignWhole(request.input, nullptr, output);

    const std::span<const uint8_t> context = request.input.first(ContextBytesOf(request));
    const std::span<const uint8_t> message = request.input.subspan(context.size());
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string("instance",
                                         const_cast<char*>(kInstanceNames[InstanceOf(request)]), 0),
        OSSL_PARAM_construct_octet_string("context-string", const_cast<uint8_t*>(context.data()),
                                          context.size()),
        OSSL_PARAM_END};
    if (context.empty()) parameters[1] = OSSL_PARAM_construct_end();
    if (InstanceOf(request) != static_cast<uint32_t>(EddsaInstance::kPrehashed)) {
      return SignWhole(message, parameters, output);
    }

    const PkeyCtxPtr signer(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), key(), nullptr));
    size_t size = output.size();
    const bool done =
        signer && EVP_PKEY_sign_init_ex(signer.get(), parameters) == 1 &&
        EVP_PKEY_sign(signer.get(), output.data(), &size, message.data(), message.size()) == 1;
    return done ? Result{Outcome::kDone, size} : Result{Outcome::kBadInput};
  }
};

class EddsaCodec final : public Codec {
 public:
  explicit EddsaCodec(const Scheme& scheme)
      : Codec({.signature_bytes = scheme.longest_output, .longest_message = scheme.longest_input}) {
  }

  [[nodiscard]] size_t EncodedBytes(const Wish& wish) const override { return wish.input_bytes; }

  // The message is read twice, and one that changed in between would give the key away. So what is
  // signed is a copy.
  [[nodiscard]] bool Encode(const Wish& /*wish*/, std::span<const uint8_t> message,
                            std::span<uint8_t> copy) const override {
    std::ranges::copy(message, copy.begin());
    return true;
  }
};

}  // namespace

std::unique_ptr<Codec> MakeEddsaCodec(const Scheme& scheme, const X509_ALGOR& /*algorithm*/,
                                      std::span<const uint8_t> /*public_key*/) {
  return std::make_unique<EddsaCodec>(scheme);
}

std::unique_ptr<PrivateKey> OpenEddsaKey(const Scheme& scheme, const PKCS8_PRIV_KEY_INFO& info) {
  return std::make_unique<EddsaKey>(scheme, info);
}

}  // namespace gpussl
