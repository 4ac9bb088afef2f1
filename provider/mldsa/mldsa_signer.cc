#include "provider/mldsa/mldsa_signer.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/proverr.h>

#include <vector>

#include "batching/schemes/mldsa/mldsa.h"

namespace gpussl {
namespace {

class MldsaSigner final : public Signer {
 public:
  using Signer::Signer;

  [[nodiscard]] std::unique_ptr<Signer> Copy() const override {
    return std::make_unique<MldsaSigner>(*this);
  }

  bool Begin(const StockSignature& /*stock*/, bool /*is_hashed*/) override {
    takes_mu_ = 0;
    hasher_.reset();
    return true;
  }

  void Set(const StockSignature& stock, const OSSL_PARAM* params) override {
    const auto read = [&](const char* name, int& value) {
      if (const OSSL_PARAM* const given = stock.Taken(params, name)) {
        OSSL_PARAM_get_int(given, &value);
      }
    };
    context_.Set(stock, params);
    read("deterministic", deterministic_);
    read("message-encoding", encodes_);
    read("mu", takes_mu_);
    has_own_entropy_ |= stock.Taken(params, "test-entropy") != nullptr;
  }

  Signed Sign(Bytes input, std::span<uint8_t> signature) override {
    if (takes_mu_ == 0) {
      MuHasher hasher = NewHasher();
      hasher.Add(input);
      return Send(hasher.Finish(), signature);
    }
    if (input.size() == kMuBytes) return Send(input, signature);
    return Fail(PROV_R_BAD_LENGTH);
  }

  bool Update(Bytes part) override {
    if (takes_mu_ != 0) return false;
    if (!hasher_) hasher_.emplace(NewHasher());
    hasher_->Add(part);
    return true;
  }

  Signed Finish(std::span<uint8_t> signature) override {
    if (takes_mu_ != 0 || !hasher_) return std::nullopt;
    const Mu mu = hasher_->Finish();
    hasher_.reset();
    return Send(mu, signature);
  }

 private:
  [[nodiscard]] MuHasher NewHasher() const {
    constexpr size_t kLongestPublicKey = 2592;
    std::vector<uint8_t> raw(kLongestPublicKey);
    OSSL_PARAM request[] = {
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, raw.data(), raw.size()), OSSL_PARAM_END};
    if (key().stock->get_params(key().stock_key.get(), request) != 1) throw std::bad_alloc();
    raw.resize(request[0].return_size);
    MuHasher hasher(raw);
    if (encodes_ != 0) hasher.AddContext(context_.bytes());
    return hasher;
  }

  [[nodiscard]] Signed Send(Bytes mu, std::span<uint8_t> signature) const {
    if (!has_own_entropy_)
      return Call(deterministic_ == 1 ? kMldsaDeterministic : 0, mu, signature);
    return Fail(PROV_R_NOT_SUPPORTED,
                "the gpussl daemon draws its own randomness, and takes no test-entropy");
  }

  // These three are as OpenSSL's parameters give them.
  int deterministic_ = 0;
  int encodes_ = 1;
  int takes_mu_ = 0;
  bool has_own_entropy_ = false;
  ContextString context_;
  std::optional<MuHasher> hasher_;  // Of what Update has been given.
};

}  // namespace

std::unique_ptr<Signer> NewMldsaSigner(const WrappedKey& key) {
  return std::make_unique<MldsaSigner>(key);
}

}  // namespace gpussl
