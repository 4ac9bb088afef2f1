#include "provider/rsa/key_state.h"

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

HeldState::HeldState(Routing& routing, const KeyTag& tag, const BIGNUM* n)
    : handle(routing, tag, RsaSchemeOf(BN_num_bits(n))),
      size_(std::min<size_t>(BN_num_bytes(n), kMostRsaBits / 8)) {
  BN_bn2binpad(n, modulus_.data(), static_cast<int>(size_));
}

Derived& KeyState::DerivedFrom(const RSA* rsa) {
  Derived* known = derived_;
  // A provider's key changes only by an import, which forgets it.
  const bool is_legacy = origin_.stock_context == nullptr;
  if (known != nullptr && (!is_legacy || known->Describes(rsa))) return *known;
  auto fresh = std::make_unique<Derived>(rsa);
  if (!derived_.compare_exchange_strong(known, fresh.get())) return *known;
  if (known != nullptr) {
    origin_.routing->Forget(known->key);
    known->replaced_.reset();
    fresh->replaced_.reset(known);
  }
  return *fresh.release();
}

void KeyState::Forget() noexcept {
  const std::unique_ptr<Derived> derived(derived_.exchange(nullptr));
  if (derived) origin_.routing->Forget(derived->key);
}

}  // namespace gpussl
