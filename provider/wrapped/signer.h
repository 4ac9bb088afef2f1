// What turns one signing operation of OpenSSL's into a Request, for a wrapped key.
//
// The default provider's own context runs beside it, with the public half. That one accepts or
// refuses each parameter and answers each question, so a Signer sees only what is valid.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "provider/wrapped/key.h"

namespace gpussl {

// The default provider's side of an operation.
struct StockSignature {
  // Get asks for its parameters, and returns false if it cannot.
  [[nodiscard]] bool Get(OSSL_PARAM* request) const;
  // Taken returns one of `params`, or null if it is absent or this OpenSSL ignores it.
  [[nodiscard]] const OSSL_PARAM* Taken(const OSSL_PARAM* params, const char* name) const;

  const StockAlgorithm* algorithm;
  const Instance* instance;
  void* context;
  const char* query;  // For digests. It may be null.
};

// A new Signer signs as its algorithm does with no parameters. Its methods that fail have raised
// the error that the default provider would, and all may throw std::bad_alloc.
class Signer : public InOpenSslHeap {
 public:
  using Bytes = std::span<const uint8_t>;
  // A signature's length, or nothing for a failure.
  using Signed = std::optional<size_t>;

  // OpenSSL keeps the key for as long as the operation.
  explicit Signer(const WrappedKey& key) : key_(key) {}
  Signer& operator=(const Signer&) = delete;
  virtual ~Signer() = default;

  [[nodiscard]] virtual std::unique_ptr<Signer> Copy() const = 0;

  // Begin follows each initialisation, and Set each time that parameters have been taken. With
  // `is_hashed`, the program will give a digest in place of the message.
  [[nodiscard]] virtual bool Begin(const StockSignature& stock, bool is_hashed) = 0;
  virtual void Set(const StockSignature& stock, const OSSL_PARAM* params) = 0;

  // Sign takes the whole input, and Finish what Update was given. `signature` has room().
  [[nodiscard]] virtual Signed Sign(Bytes input, std::span<uint8_t> signature) = 0;
  [[nodiscard]] virtual bool Update(Bytes /*part*/) { return false; }
  [[nodiscard]] virtual Signed Finish(std::span<uint8_t> /*signature*/) { return std::nullopt; }

  [[nodiscard]] size_t room() const { return EVP_PKEY_get_size(key_.public_key.get()); }

 protected:
  Signer(const Signer&) = default;

  [[nodiscard]] const WrappedKey& key() const { return key_; }
  [[nodiscard]] const Scheme& scheme() const { return key_.held->scheme(); }
  [[nodiscard]] Signed Call(uint32_t variant, Bytes input, std::span<uint8_t> output) const {
    return key_.held->Call({Operation::kSign, variant, input}, output);
  }

 private:
  const WrappedKey& key_;
};

// The context string that EdDSA and ML-DSA bind to a signature.
class ContextString {
 public:
  void Set(const StockSignature& stock, const OSSL_PARAM* params);
  [[nodiscard]] std::span<const uint8_t> bytes() const { return std::span(bytes_).first(size_); }

 private:
  std::array<uint8_t, UINT8_MAX> bytes_ = {};
  size_t size_ = 0;
};

// NewSigner takes a held key.
[[nodiscard]] std::unique_ptr<Signer> NewSigner(const WrappedKey& key);

// IsPairedWithDaemon has the daemon sign once, and verifies that.
[[nodiscard]] bool IsPairedWithDaemon(const WrappedKey& key);

}  // namespace gpussl
