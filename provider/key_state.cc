#include "provider/key_state.h"

namespace gpussl {
namespace {

BignumPtr CopyOf(const BIGNUM* number) {
  BignumPtr copy(BN_dup(number));
  if (number != nullptr && !copy) throw std::bad_alloc();
  return copy;
}

size_t ModulusBytesOf(const RSA* rsa) {
  const auto bytes = static_cast<size_t>(RSA_size(rsa));
  return bytes <= rsa::kMaxModulusBytes ? bytes : 0;
}

}  // namespace

Derived::Derived(const RSA* rsa)
    : key(KindOf(NumbersOf(rsa))),
      rejection(RSA_get0_d(rsa), RSA_size(rsa)),
      n_(CopyOf(RSA_get0_n(rsa))),
      e_(CopyOf(RSA_get0_e(rsa))),
      d_(RSA_get0_d(rsa)),
      q_inverse_(RSA_get0_iqmp(rsa)),
      size_(ModulusBytesOf(rsa)) {
  BN_bn2binpad(n_.get(), modulus_.data(), static_cast<int>(size_));
}

// The device checks each result against n and e, so those two are enough to keep it right. The rest
// shows a key that has been completed since.
bool Derived::Describes(const RSA* rsa) const {
  return BN_cmp(n_.get(), RSA_get0_n(rsa)) == 0 && BN_cmp(e_.get(), RSA_get0_e(rsa)) == 0 &&
         d_ == RSA_get0_d(rsa) && q_inverse_ == RSA_get0_iqmp(rsa);
}

HeldState::HeldState(const KeyTag& its_tag, const KeyShape& its_shape, const BIGNUM* n)
    : tag(its_tag), shape(its_shape) {
  BN_bn2binpad(n, modulus_.data(), BN_num_bytes(n));
}

Derived& KeyState::DerivedFrom(const RSA* rsa) {
  Derived* known = derived_;
  // A provider's key changes only by an import, which forgets it.
  const bool is_legacy = origin_.stock_context == nullptr;
  if (known != nullptr && (!is_legacy || known->Describes(rsa))) return *known;
  auto fresh = std::make_unique<Derived>(rsa);
  if (!derived_.compare_exchange_strong(known, fresh.get())) return *known;
  if (known != nullptr) {
    Drop(known->key);
    known->replaced_.reset();
    fresh->replaced_.reset(known);
  }
  return *fresh.release();
}

void KeyState::Forget() noexcept {
  const std::unique_ptr<Derived> derived(derived_.exchange(nullptr));
  if (derived) Drop(derived->key);
  if (held_) Drop(held_->key);
}

void KeyState::Drop(const Key& key) const noexcept try {
  origin_.routing->gateway.Get().Forget(key);
} catch (const std::bad_alloc&) {
  // Only a forked child allocates here, and it has no key on a device yet.
}

}  // namespace gpussl
