#include "batching/calls/held/held_key.h"

#include <openssl/err.h>
#include <openssl/x509.h>

#include <algorithm>

#include "batching/schemes/rsa/first_format.h"

namespace gpussl {
namespace {

// OpenSSL checks each result of the quick way, and trusts d when one fails. This finds a key whose
// d is damaged too.
bool IsRoot(std::span<const uint8_t> output, std::span<const uint8_t> input, RSA* key) {
  WipedBytes back(input.size());
  return RSA_public_encrypt(static_cast<int>(output.size()), output.data(), back.data(), key,
                            RSA_NO_PADDING) > 0 &&
         CRYPTO_memcmp(back.data(), input.data(), input.size()) == 0;
}

// OpenSSL leaves pieces of a key on the stack, and these threads outlive the key.
[[gnu::noinline]] void WipeStack() {
  uint8_t below[16 << 10];
  Wipe(below, sizeof(below));
}

}  // namespace

RsaPtr StoredRsa::Open() const {
  const uint8_t* at = pkcs8->data();
  const OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
      d2i_PKCS8_PRIV_KEY_INFO(nullptr, &at, std::ssize(*pkcs8)));
  int size = 0;
  if (info) PKCS8_pkey_get0(nullptr, &at, &size, nullptr, info.get());
  RsaPtr key(d2i_RSAPrivateKey(nullptr, &at, size));
  return key ? std::move(key) : throw std::invalid_argument("it is no RSA key");
}

HeldKey::HeldKey(std::string_view name, StoredRsa stored, const HeldKey* before)
    : HeldKey(name, stored, stored.Open().get(), before) {
  WipeStack();
}

HeldKey::HeldKey(std::string_view name, StoredRsa& stored, const RSA* key, const HeldKey* before)
    : tag_(TagOf(name, PublicInfoOf(RSA_get0_n(key), RSA_get0_e(key)))),
      bytes_(RSA_size(key)),
      allowed_(stored.allowed),
      rejection_(RSA_get0_d(key), bytes_),
      uses_(before != nullptr && before->tag_.fingerprint == tag_.fingerprint
                ? before->uses_
                : std::make_shared<KeyUses>()),
      stored_(std::move(stored)) {}

bool HeldKey::Allows(const KeyUser& user) const {
  return user.is_host_root || (user.uid && std::ranges::count(allowed_, *user.uid) != 0);
}

bool HeldKey::Raise(std::span<const uint8_t> input, std::span<uint8_t> output) {
  std::unique_lock lock(mutex_);
  if (!stored_) return false;
  const bool is_proven = !copies_.empty();
  RsaPtr key = is_proven ? std::move(copies_.back()) : stored_->Open();
  if (is_proven) copies_.pop_back();
  lock.unlock();

  const bool done = RSA_private_decrypt(static_cast<int>(bytes_), input.data(), output.data(),
                                        key.get(), RSA_NO_PADDING) > 0 &&
                    (is_proven || IsRoot(output, input, key.get()));
  WipeStack();
  if (!done) ERR_clear_error();
  lock.lock();
  if (stored_ && (done || is_proven)) copies_.push_back(std::move(key));
  return done;
}

bool HeldKey::CopyForDevice(rsa::PrivateKey& key) try {
  const std::lock_guard lock(mutex_);
  const RsaPtr copy = stored_ ? stored_->Open() : nullptr;
  if (!copy || WhyUnsupported(NumbersOf(copy.get()))) return false;
  CopyKey(NumbersOf(copy.get()), key);
  WipeStack();
  return true;
} catch (const std::exception&) {
  return false;  // Memory is short.
}

void HeldKey::Withdraw() {
  const std::lock_guard lock(mutex_);
  withdrawn_ = true;
  stored_.reset();
  copies_.clear();
}

}  // namespace gpussl
