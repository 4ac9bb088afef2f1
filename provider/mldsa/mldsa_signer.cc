#include "provider/mldsa/mldsa_signer.h"

#include <openssl/err.h>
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
    ERR_raise(ERR_LIB_PROV, PROV_R_BAD_LENGTH);
    return std::nullopt;
  }

  bool Update(Bytes part) override {
    if (takes_mu_ != 0) return false;
    if (!hasher_) hasher_.emplace(NewHasher());
    hasher_->Add(part);
    return true;
  }

  Signed Finish(std::span<uint8_t> signature) override {
    if (!Update({})) return std::nullopt;
    const Mu mu = hasher_->Finish();
    hasher_.reset();
    return Send(mu, signature);
  }

 private:
  [[nodiscard]] MuHasher NewHasher() const {
    const EVP_PKEY* const half = key().public_key.get();
    size_t size = 0;
    if (EVP_PKEY_get_raw_public_key(half, nullptr, &size) != 1) throw std::bad_alloc();
    std::vector<uint8_t> raw(size);
    if (EVP_PKEY_get_raw_public_key(half, raw.data(), &size) != 1) throw std::bad_alloc();
    MuHasher hasher(raw);
    if (encodes_ != 0) hasher.AddContext(context_.bytes());
    return hasher;
  }

  [[nodiscard]] Signed Send(Bytes mu, std::span<uint8_t> signature) const {
    if (!has_own_entropy_)
      return Call(deterministic_ == 1 ? kMldsaDeterministic : 0, mu, signature);
    ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_SUPPORTED,
                   "the gpussl daemon draws its own randomness, and takes no test-entropy");
    return std::nullopt;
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
