#include "provider/ec/ecdsa_signer.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/proverr.h>

#include "batching/schemes/ecdsa/ecdsa.h"

namespace gpussl {
namespace {

constexpr size_t kLongestRaw = 2 * 66;  // P-521's.
constexpr unsigned kRfc6979 = 1;        // A value of nonce-type.

class EcdsaSigner final : public Signer {
 public:
  using Signer::Signer;
  EcdsaSigner(const EcdsaSigner& other) : Signer(other), settings_(other.settings_) {
    if (!other.hash_) return;
    hash_.reset(EVP_MD_CTX_new());
    if (!hash_ || EVP_MD_CTX_copy_ex(hash_.get(), other.hash_.get()) != 1) throw std::bad_alloc();
  }

  [[nodiscard]] std::unique_ptr<Signer> Copy() const override {
    return std::make_unique<EcdsaSigner>(*this);
  }

  bool Begin(const StockSignature& stock, bool is_hashed) override {
    hash_.reset();
    if (is_hashed) return true;
    Read(stock);
    const MdPtr digest = Digest(stock);
    hash_.reset(EVP_MD_CTX_new());
    return digest && hash_ && EVP_DigestInit_ex2(hash_.get(), digest.get(), nullptr) == 1;
  }

  void Set(const StockSignature& stock, const OSSL_PARAM* /*params*/) override {
    Read(stock);
    settings_.digest_nid = NID_undef;
    if (settings_.nonce_type != kRfc6979 || settings_.digest[0] == '\0') return;
    if (const MdPtr digest = Digest(stock)) settings_.digest_nid = EVP_MD_get_type(digest.get());
  }

  Signed Sign(Bytes input, std::span<uint8_t> signature) override {
    if (!hash_) return SignDigest(input, signature);
    return Update(input) ? Finish(signature) : std::nullopt;
  }

  bool Update(Bytes part) override {
    return hash_ && EVP_DigestUpdate(hash_.get(), part.data(), part.size()) == 1;
  }

  Signed Finish(std::span<uint8_t> signature) override {
    std::array<uint8_t, EVP_MAX_MD_SIZE> digest = {};
    unsigned size = 0;
    if (!hash_ || EVP_DigestFinal_ex(hash_.get(), digest.data(), &size) != 1) return std::nullopt;
    return SignDigest(std::span(digest).first(size), signature);
  }

 private:
  struct Settings {
    char digest[64] = {};
    size_t digest_size = 0;  // Or 0, for any.
    unsigned nonce_type = 0;
    int digest_nid = NID_undef;  // Only for RFC 6979.
  };

  void Read(const StockSignature& stock) {
    OSSL_PARAM request[] = {
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, settings_.digest,
                               sizeof(settings_.digest) - 1),
        OSSL_PARAM_size_t(OSSL_SIGNATURE_PARAM_DIGEST_SIZE, &settings_.digest_size),
        OSSL_PARAM_uint("nonce-type", &settings_.nonce_type), OSSL_PARAM_END};
    if (!stock.Get(request)) throw std::runtime_error("OpenSSL hides ECDSA's parameters");
  }

  [[nodiscard]] MdPtr Digest(const StockSignature& stock) const {
    return MdPtr(EVP_MD_fetch(stock.instance->core.context(), settings_.digest, stock.query));
  }

  [[nodiscard]] Signed SignDigest(Bytes digest, std::span<uint8_t> signature) const {
    if (settings_.digest_size != 0 && digest.size() != settings_.digest_size) return std::nullopt;
    if (settings_.nonce_type == kRfc6979 && settings_.digest_nid == NID_undef) {
      return Fail(PROV_R_MISSING_MESSAGE_DIGEST, "a deterministic nonce needs a digest");
    }
    std::array<uint8_t, kLongestRaw> raw = {};
    const Signed size =
        Call(settings_.digest_nid, digest.first(std::min(digest.size(), kLongestEcdsaDigest)), raw);
    if (!size) return std::nullopt;
    return EcdsaToDer(std::span(raw).first(*size), signature);
  }

  Settings settings_;
  MdCtxPtr hash_;  // Null if the program hashes for itself.
};

}  // namespace

std::unique_ptr<Signer> NewEcdsaSigner(const WrappedKey& key) {
  return std::make_unique<EcdsaSigner>(key);
}

}  // namespace gpussl
