// What turns one signing operation of OpenSSL's into a Request, for a wrapped key.
//
// The default provider's own context runs beside it, with the program's own key or a held key's
// public half. That one accepts or refuses each parameter and answers each question, so a Signer
// sees only what is valid.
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

// A new Signer signs as its algorithm does with no parameters. For a held key, its methods that
// fail have raised the error that the default provider would. For the program's own, that provider
// is asked next. All may throw std::bad_alloc.
class Signer : public InOpenSslHeap {
 public:
  using Bytes = std::span<const uint8_t>;
  // A signature's length, or nothing for a failure.
  using Signed = std::optional<size_t>;

  // The key is held, or has a scheme with kernels. It must outlive the Signer.
  explicit Signer(const WrappedKey& key);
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

  // SendThrough comes before each Sign or Finish with the program's own key.
  void SendThrough(const Sender* sender) { sender_ = sender; }

  [[nodiscard]] size_t room() const { return room_; }

 protected:
  Signer(const Signer&) = default;

  [[nodiscard]] const WrappedKey& key() const { return key_; }
  [[nodiscard]] const Scheme& scheme() const { return scheme_; }
  [[nodiscard]] Signed Call(uint32_t variant, Bytes input, std::span<uint8_t> output) const {
    const Request request = {Operation::kSign, variant, input};
    return key_.held ? key_.held->Call(request, output) : (*sender_)(request, output);
  }
  // Fail takes one of OpenSSL's PROV_R_ reasons.
  [[nodiscard]] Signed Fail(int reason, const char* why = nullptr) const;

 private:
  const WrappedKey& key_;
  const Scheme& scheme_;
  size_t room_ = 0;
  const Sender* sender_ = nullptr;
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

[[nodiscard]] std::unique_ptr<Signer> NewSigner(const WrappedKey& key);

// IsPairedWithDaemon has the daemon sign once, and verifies that.
[[nodiscard]] bool IsPairedWithDaemon(const WrappedKey& key);

}  // namespace gpussl
