// Removes PKCS#1 v1.5 encryption padding exactly as the running OpenSSL would, in constant time.
//
// Some builds answer bad padding with an error, and some with a message derived from the key and
// the ciphertext (implicit rejection). Their version does not tell which, and neither exports its
// code.
#pragma once

#include <openssl/rsa.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "batching/schemes/rsa/implicit_rejection.h"
#include "cuda/rsa/task.h"

namespace gpussl {

class Pkcs1Decoder {
 public:
  // Learn tries the stock method on `key`, the first time that it meets each padding. That takes as
  // much stack as a decryption, so it is apart from For.
  static void Learn(RSA* key, const ImplicitRejection& rejection, int padding);
  // For returns a decoder for one ciphertext, which is as long as the modulus. It returns nothing
  // unless Learn has found that this OpenSSL treats `padding` in one of the two ways.
  static std::optional<Pkcs1Decoder> For(const ImplicitRejection& rejection, int padding,
                                         std::span<const uint8_t> ciphertext);

  // Decode returns the message's length, or -1 with OpenSSL's errors raised. `to` is as long as the
  // modulus, and its bytes past the message keep their values. `block` is overwritten.
  //
  // Secret: `block`, the message, its length and whether there was one.
  int Decode(std::span<uint8_t> block, uint8_t* to) const;

  // These two are for a key whose private exponent is elsewhere. RejectsImplicitly returns nothing
  // for a padding that is not PKCS#1 v1.5. DecodeOrFail is Decode without implicit rejection.
  static std::optional<bool> RejectsImplicitly(int padding);
  static int DecodeOrFail(std::span<uint8_t> block, int padding, uint8_t* to);

 private:
  enum class Rejection : uint8_t { kUntried, kError, kImplicit, kUnknown };

  explicit Pkcs1Decoder(int padding) : padding_(padding) {}
  // RejectionOf returns null for a padding that is not PKCS#1 v1.5.
  static std::atomic<Rejection>* RejectionOf(int padding);
  static Rejection TryStockMethod(RSA* key, const ImplicitRejection& rejection, int padding);

  int padding_;
  const ImplicitRejection* implicit_ = nullptr;
  std::array<uint8_t, rsa::kMaxModulusBytes> ciphertext_ = {};
};

}  // namespace gpussl
