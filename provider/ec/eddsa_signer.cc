#include "provider/ec/eddsa_signer.h"

#include <openssl/err.h>
#include <openssl/params.h>
#include <openssl/proverr.h>
#include <openssl/sha.h>

#include "batching/schemes/eddsa/eddsa.h"

namespace gpussl {
namespace {

// PROV_R_INVALID_EDDSA_INSTANCE_FOR_ATTEMPTED_OPERATION, from OpenSSL 3.4.
constexpr int kWrongInstance = 243;

// The names are those of the parameter `instance`, and of the algorithms that have one preset.
std::optional<EddsaInstance> InstanceNamed(std::string_view name) {
  if (ShareAName(name, "Ed25519")) return EddsaInstance::kPure;
  if (ShareAName(name, "Ed25519ctx")) return EddsaInstance::kContext;
  if (ShareAName(name, "Ed25519ph")) return EddsaInstance::kPrehash;
  return std::nullopt;
}

class EddsaSigner final : public Signer {
 public:
  using Signer::Signer;

  [[nodiscard]] std::unique_ptr<Signer> Copy() const override {
    return std::make_unique<EddsaSigner>(*this);
  }

  // An operation that begins again with the same key keeps its instance.
  bool Begin(const StockSignature& stock, bool is_hashed) override {
    const std::optional<EddsaInstance> preset = InstanceNamed(stock.algorithm->name());
    if (preset && preset != EddsaInstance::kPure) instance_ = *preset;
    // The algorithm Ed25519ctx takes the message however it is initialised.
    is_hashed_ = is_hashed && preset != EddsaInstance::kContext;
    return true;
  }

  void Set(const StockSignature& stock, const OSSL_PARAM* params) override {
    context_.Set(stock, params);
    const OSSL_PARAM* const instance = stock.Taken(params, "instance");
    char name[64] = {};
    char* to = name;
    if (instance != nullptr && OSSL_PARAM_get_utf8_string(instance, &to, sizeof(name)) == 1) {
      instance_ = InstanceNamed(name).value_or(instance_);
    }
  }

  Signed Sign(Bytes message, std::span<uint8_t> signature) override {
    const bool has_context = !context_.bytes().empty();
    if (is_hashed_ && instance_ != EddsaInstance::kPrehash) return Fail(kWrongInstance);
    if (is_hashed_ && message.size() != SHA512_DIGEST_LENGTH) {
      return Fail(PROV_R_INVALID_DIGEST_LENGTH);
    }
    if (instance_ == (has_context ? EddsaInstance::kPure : EddsaInstance::kContext)) {
      return Fail(PROV_R_FAILED_TO_SIGN);
    }
    if (is_hashed_) return Send(EddsaInstance::kPrehashed, message, signature);

    const size_t longest = scheme().longest_input - context_.bytes().size();
    if (message.size() <= longest) return Send(instance_, message, signature);
    if (instance_ == EddsaInstance::kPrehash) return HashAndSend(message, signature);
    ERR_raise_data(ERR_LIB_PROV, PROV_R_LENGTH_TOO_LARGE,
                   "the message has %zu bytes, and a held Ed25519 key signs at most %zu",
                   message.size(), longest);
    return std::nullopt;
  }

 private:
  // This takes a newer OpenSSL in the daemon, so it is only for what could not be sent whole.
  [[nodiscard]] Signed HashAndSend(Bytes message, std::span<uint8_t> signature) const {
    std::array<uint8_t, SHA512_DIGEST_LENGTH> digest = {};
    if (EVP_Q_digest(key().instance->core.context(), "SHA512", nullptr, message.data(),
                     message.size(), digest.data(), nullptr) != 1) {
      return std::nullopt;
    }
    return Send(EddsaInstance::kPrehashed, digest, signature);
  }

  [[nodiscard]] Signed Send(EddsaInstance instance, Bytes message,
                            std::span<uint8_t> signature) const {
    const Bytes context = context_.bytes();
    const uint32_t variant = EddsaVariant(instance, static_cast<uint8_t>(context.size()));
    if (context.empty()) return Call(variant, message, signature);
    WipedBytes input(context.size() + message.size());
    std::ranges::copy(message, std::ranges::copy(context, input.begin()).out);
    return Call(variant, input, signature);
  }

  EddsaInstance instance_ = EddsaInstance::kPure;
  bool is_hashed_ = false;
  ContextString context_;
};

}  // namespace

std::unique_ptr<Signer> NewEddsaSigner(const WrappedKey& key) {
  return std::make_unique<EddsaSigner>(key);
}

}  // namespace gpussl
