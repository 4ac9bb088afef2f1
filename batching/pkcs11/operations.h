// What a session does, from the call that begins it to the one that gives its output.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "batching/pkcs11/mechanisms.h"
#include "batching/schemes/mldsa/mldsa.h"

namespace gpussl::pkcs11 {

// The constructors and methods here throw Refusal. A method that does not write its Output leaves
// the operation as it was, so that the caller can come again with more room.

class Digesting {
 public:
  explicit Digesting(const Hash& hash) : hash_(hash) {}

  // Either the first, or the other two.
  void Run(Bytes message, Output<uint8_t>& digest) const;
  void Update(Bytes part);
  void Finish(Output<uint8_t>& digest);

 private:
  const Hash& hash_;
  MdCtxPtr parts_;
};

class Signing {
 public:
  static constexpr CK_OBJECT_CLASS kKeyClass = CKO_PRIVATE_KEY;

  Signing(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism);

  // Either the first, or the other two.
  void Run(Bytes input, Output<uint8_t>& signature);
  void Update(Bytes part);
  void Finish(Output<uint8_t>& signature);

 private:
  [[nodiscard]] bool Reserve(Output<uint8_t>& signature) const;
  [[nodiscard]] bool CanStream() const;
  void StartStream();
  void Stream(Bytes part);
  void SignWhole(Bytes input, Codec::Task task, std::span<uint8_t> signature) const;
  void Send(const Codec::Wish& wish, Bytes encoded, std::span<uint8_t> signature) const;

  const std::shared_ptr<const TokenKey> key_;
  const Method method_;
  bool has_parts_ = false;
  // The parts so far are in one of these.
  std::vector<uint8_t> kept_;
  std::optional<Digesting> digest_;
  std::optional<MuHasher> mu_;
};

class Decryption {
 public:
  static constexpr CK_OBJECT_CLASS kKeyClass = CKO_PRIVATE_KEY;

  Decryption(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism);
  void Run(Bytes ciphertext, Output<uint8_t>& plaintext) const;

 private:
  const std::shared_ptr<const TokenKey> key_;
  const Method method_;
};

// It needs only the public half, so OpenSSL does it here.
class Encryption {
 public:
  static constexpr CK_OBJECT_CLASS kKeyClass = CKO_PUBLIC_KEY;

  Encryption(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism);
  void Run(Bytes plaintext, Output<uint8_t>& ciphertext) const;

 private:
  [[nodiscard]] PkeyCtxPtr NewContext() const;

  const std::shared_ptr<const TokenKey> key_;
  const Method method_;
};

}  // namespace gpussl::pkcs11
