#include "benchmarks/rsa/caller.h"

#include <openssl/rsa.h>

#include <algorithm>

namespace gpussl::test {
namespace {

PkeyCtxPtr Prepare(const Subject& subject, EVP_PKEY* key, decltype(EVP_PKEY_sign_init)* init,
                   Operation operation) {
  const bool pads = EVP_PKEY_is_a(key, "RSA") == 1;
  if (!pads && EVP_PKEY_is_a(key, "EC") != 1) return nullptr;
  PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(subject.context.get(), key, nullptr));
  const int padding = operation == Operation::kOaep ? RSA_PKCS1_OAEP_PADDING : RSA_PKCS1_PADDING;
  Require(context && init(context.get()) == 1 &&
              (!pads || EVP_PKEY_CTX_set_rsa_padding(context.get(), padding) == 1) &&
              (operation != Operation::kSign ||
               EVP_PKEY_CTX_set_signature_md(context.get(), EVP_sha256()) == 1),
          "preparing an operation");
  return context;
}

}  // namespace

Caller::Caller(const Subject& subject, EVP_PKEY* key, Operation operation)
    : context_(subject.context),
      key_(key),
      signs_(operation == Operation::kSign),
      own_(Prepare(subject, key, signs_ ? EVP_PKEY_sign_init : EVP_PKEY_decrypt_init, operation)),
      peer_(
          Prepare(subject, key, signs_ ? EVP_PKEY_verify_init : EVP_PKEY_encrypt_init, operation)),
      whole_(own_ ? nullptr : EVP_MD_CTX_new()),
      message_(RandomBytes(32)),
      input_(message_),
      output_(EVP_PKEY_get_size(key)) {
  Require(!whole_ || EVP_DigestSignInit_ex(whole_.get(), nullptr, nullptr, context_.get(), nullptr,
                                           key, nullptr) == 1,
          "preparing an operation");
  if (signs_) return;
  input_.resize(length_ = output_.size());
  Require(EVP_PKEY_encrypt(peer_.get(), input_.data(), &length_, message_.data(), 32) == 1,
          "encrypting");
}

int Caller::SignWhole() {
  return EVP_DigestSignInit(whole_.get(), nullptr, nullptr, nullptr, nullptr) != 1
             ? 0
             : EVP_DigestSign(whole_.get(), output_.data(), &length_, input_.data(), input_.size());
}

void Caller::Call(Time start, Time from, Time until) {
  length_ = output_.size();
  failed_ |= whole_ ? SignWhole() != 1
                    : (signs_ ? EVP_PKEY_sign : EVP_PKEY_decrypt)(
                          own_.get(), output_.data(), &length_, input_.data(), input_.size()) != 1;
  last_end_ = Clock::now();
  if (last_end_ >= from && last_end_ < until) latencies_.push_back(last_end_ - start);
}

bool Caller::LastWasRight() const {
  if (failed_) return false;
  if (!signs_) return std::ranges::equal(std::span(output_).first(length_), message_);
  if (whole_) {
    const MdCtxPtr verifier(EVP_MD_CTX_new());
    return EVP_DigestVerifyInit_ex(verifier.get(), nullptr, nullptr, context_.get(), nullptr, key_,
                                   nullptr) == 1 &&
           EVP_DigestVerify(verifier.get(), output_.data(), length_, message_.data(), 32) == 1;
  }
  return EVP_PKEY_verify(peer_.get(), output_.data(), length_, message_.data(), 32) == 1;
}

}  // namespace gpussl::test
