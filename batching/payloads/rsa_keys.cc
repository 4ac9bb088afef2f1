#include "batching/payloads/rsa_keys.h"

#include <openssl/err.h>

#include "batching/payloads/refusal.h"

namespace gpussl::payloads {
namespace {

constexpr int kLeastBits = 512;

// Under legacy_api, gpussl's provider takes over the keys of OpenSSL's own method, and leaves those
// of a copy alone.
const RSA_METHOD* CpuMethod() {
  static const RSA_METHOD* const method = RSA_meth_dup(RSA_PKCS1_OpenSSL());
  return method != nullptr ? method : throw std::bad_alloc();
}

OsslPtr<RSA, RSA_free> CopyOf(EVP_PKEY* key) {
  ERR_set_mark();
  const OsslPtr<RSA, RSA_free> shared(EVP_PKEY_get1_RSA(key));
  ERR_pop_to_mark();
  if (!shared) throw Refusal("the key is not an RSA key whose numbers can be read");
  const RSA* const from = shared.get();
  if (RSA_get0_d(from) == nullptr) throw Refusal("the key has no private part");
  if (RSA_get0_pss_params(from) != nullptr) {
    throw Refusal(
        "the key is restricted to certain PSS parameters, which this API does not enforce");
  }
  if (RSA_bits(from) < kLeastBits) throw Refusal("the key is shorter than 512 bits");

  // RSAPrivateKey_dup needs the primes, which a key may lack.
  OsslPtr<RSA, RSA_free> copy(RSA_get0_iqmp(from) != nullptr ? RSAPrivateKey_dup(from) : RSA_new());
  if (!copy) throw std::bad_alloc();
  if (RSA_get0_n(copy.get()) == nullptr) {
    BignumPtr numbers[] = {BignumPtr(BN_dup(RSA_get0_n(from))), BignumPtr(BN_dup(RSA_get0_e(from))),
                           BignumPtr(BN_dup(RSA_get0_d(from)))};
    if (!numbers[0] || !numbers[1] || !numbers[2]) throw std::bad_alloc();
    RSA_set0_key(copy.get(), numbers[0].release(), numbers[1].release(), numbers[2].release());
  }
  RSA_set_method(copy.get(), CpuMethod());
  return copy;
}

}  // namespace

RsaKey::RsaKey(EVP_PKEY* from)
    : rsa(CopyOf(from)),
      pss_only(EVP_PKEY_is_a(from, "RSA-PSS") == 1),
      numbers(NumbersOf(rsa.get())),
      rejection(RSA_get0_d(rsa.get()), RSA_size(rsa.get())),
      modulus(RSA_size(rsa.get())),
      state(KindOf(numbers)) {
  BN_bn2binpad(numbers.n, modulus.data(), static_cast<int>(modulus.size()));
}

RsaKey::~RsaKey() {
  for (const OnDevice& held : on_device) {
    if (held.index != kNotLoaded) held.release(held.index);
  }
}

uint32_t RsaKeys::Import(EVP_PKEY* key) {
  auto imported = std::make_shared<RsaKey>(key);
  const std::lock_guard lock(mutex_);
  do {
    ++last_handle_;
  } while (last_handle_ == 0 || keys_.contains(last_handle_));
  keys_.emplace(last_handle_, std::move(imported));
  return last_handle_;
}

void RsaKeys::Forget(uint32_t handle) {
  std::unique_lock lock(mutex_);
  const auto entry = keys_.extract(handle);
  lock.unlock();
  if (!entry) throw Refusal("there is no RSA key " + std::to_string(handle));
}

RsaKeyMap RsaKeys::For(std::span<const gpussl_message> messages) {
  const std::lock_guard lock(mutex_);
  if (messages.size() >= keys_.size()) return keys_;
  RsaKeyMap named;
  for (const gpussl_message& message : messages) {
    if (const auto found = keys_.find(message.rsa_key); found != keys_.end()) named.insert(*found);
  }
  return named;
}

}  // namespace gpussl::payloads
