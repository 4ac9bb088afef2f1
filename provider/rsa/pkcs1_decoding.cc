#include "provider/rsa/pkcs1_decoding.h"

#include <openssl/err.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/rsa/constant_time.h"
#include "batching/schemes/rsa/pkcs1.h"
#include "cuda/base/wiped.h"
#include "provider/rsa/method.h"

namespace gpussl {
namespace {

// From OpenSSL 3.2 and in backports, the padding mode of a caller who has turned the feature off.
constexpr int kPkcs1WithoutImplicitRejection = 8;

// Both exponents of a TrivialKey are 1.
OsslPtr<RSA, RSA_free> TrivialKey(const RSA_METHOD* method) {
  OsslPtr<RSA, RSA_free> key(RSA_new());
  BignumPtr n(BN_get_rfc2409_prime_768(nullptr));
  BignumPtr e(BN_dup(BN_value_one()));
  BignumPtr d(BN_dup(BN_value_one()));
  if (!key || !n || !e || !d) throw std::bad_alloc();
  RSA_set_method(key.get(), method);
  RSA_set_flags(key.get(), RSA_FLAG_NO_BLINDING);
  RSA_clear_flags(key.get(), RSA_FLAG_CACHE_PUBLIC | RSA_FLAG_CACHE_PRIVATE);
  RSA_set0_key(key.get(), n.release(), e.release(), d.release());
  return key;
}

// IdentityKey's private operation returns its input, with no arithmetic.
RSA* IdentityKey() {
  static RSA* const key = [] {
    static RSA_METHOD* const method = RSA_meth_dup(OriginalRsaMethod());
    if (method == nullptr) throw std::bad_alloc();
    RSA_meth_set_mod_exp(method, [](BIGNUM* result, const BIGNUM* input, RSA*, BN_CTX*) {
      return BN_copy(result, input) != nullptr ? 1 : 0;
    });
    OsslPtr<RSA, RSA_free> made = TrivialKey(method);
    RSA_set_flags(made.get(), RSA_FLAG_EXT_PKEY);
    return made.release();
  }();
  return key;
}

// RaiseErrorsUnless leaves OpenSSL's errors for bad padding in the queue unless `valid` is set. The
// way to do that without a branch is not exported, so the stock method is given a stand-in block
// that is as valid as the real one. Both forms have the same length as numbers.
void RaiseErrorsUnless(uint32_t valid, int padding) {
  std::array<uint8_t, 96> block;
  std::array<uint8_t, 96> message = {};
  block.fill(0xff);
  block[0] = block[94] = 0;
  block[1] = static_cast<uint8_t>(ct::Select(valid, 2, 3));
  RSA_private_decrypt(block.size(), block.data(), message.data(), IdentityKey(), padding);
}

}  // namespace

Pkcs1Decoder::Rejection Pkcs1Decoder::TryStockMethod(RSA* key, const ImplicitRejection& rejection,
                                                     int padding) {
  // The number 1 is its own plaintext under any key, and has no padding.
  const int size = RSA_size(key);
  std::vector<uint8_t> one(size);
  one.at(size - 1) = 1;
  std::vector<uint8_t> theirs(size);
  ERR_set_mark();
  const int length =
      RSA_meth_get_priv_dec(OriginalRsaMethod())(size, one.data(), theirs.data(), key, padding);
  const bool bad_padding = ERR_GET_REASON(ERR_peek_last_error()) == RSA_R_PADDING_CHECK_FAILED;
  ERR_pop_to_mark();
  if (length < 0) return bad_padding ? Rejection::kError : Rejection::kUntried;

  std::vector<uint8_t> block = one;
  std::vector<uint8_t> ours(size);
  const bool same = static_cast<int>(rejection.Decode(one, block, ours.data())) == length &&
                    CRYPTO_memcmp(ours.data(), theirs.data(), length) == 0;
  Wipe(ours.data(), ours.size());
  Wipe(theirs.data(), theirs.size());
  return same ? Rejection::kImplicit : Rejection::kUnknown;
}

std::atomic<Pkcs1Decoder::Rejection>* Pkcs1Decoder::RejectionOf(int padding) {
  static std::atomic<Rejection> usual, without_implicit;
  if (padding == RSA_PKCS1_PADDING) return &usual;
  return padding == kPkcs1WithoutImplicitRejection ? &without_implicit : nullptr;
}

void Pkcs1Decoder::Learn(RSA* key, const ImplicitRejection& rejection, int padding) {
  std::atomic<Rejection>* const kind = RejectionOf(padding);
  if (kind != nullptr && *kind == Rejection::kUntried)
    *kind = TryStockMethod(key, rejection, padding);
}

std::optional<Pkcs1Decoder> Pkcs1Decoder::For(const ImplicitRejection& rejection, int padding,
                                              std::span<const uint8_t> ciphertext) {
  const Rejection kind =
      RejectionOf(padding) != nullptr ? RejectionOf(padding)->load() : Rejection::kUnknown;
  if (kind != Rejection::kImplicit && kind != Rejection::kError) return std::nullopt;

  Pkcs1Decoder decoder(padding);
  if (kind == Rejection::kImplicit) decoder.implicit_ = &rejection;
  std::ranges::copy(ciphertext, decoder.ciphertext_.begin());
  return decoder;
}

int Pkcs1Decoder::Decode(std::span<uint8_t> block, uint8_t* to) const {
  if (implicit_ != nullptr) {
    return static_cast<int>(
        implicit_->Decode(std::span(ciphertext_).first(block.size()), block, to));
  }
  return DecodeOrFail(block, padding_, to);
}

// An OpenSSL with a stand-in message of another kind gets ours, which hides bad padding as well.
std::optional<bool> Pkcs1Decoder::RejectsImplicitly(int padding) {
  const std::atomic<Rejection>* const kind = RejectionOf(padding);
  if (kind == nullptr) return std::nullopt;
  if (*kind == Rejection::kUntried) {
    const OsslPtr<RSA, RSA_free> key = TrivialKey(OriginalRsaMethod());
    Learn(key.get(), ImplicitRejection(RSA_get0_d(key.get()), RSA_size(key.get())), padding);
  }
  if (*kind == Rejection::kUntried) throw std::bad_alloc();
  return *kind != Rejection::kError;
}

int Pkcs1Decoder::DecodeOrFail(std::span<uint8_t> block, int padding, uint8_t* to) {
  const Pkcs1Message message = FindMessage(block);
  RaiseErrorsUnless(message.valid, padding);
  CopyTail(block, message.start, message.valid, to);
  return static_cast<int>(ct::Select(message.valid, block.size() - message.start, ~0U));
}

}  // namespace gpussl
