// What gpussl keeps with one RSA key.
#pragma once

#include <openssl/rsa.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/key.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "batching/schemes/rsa/key_numbers.h"
#include "batching/schemes/rsa/rsa.h"
#include "provider/held_call.h"
#include "provider/routing.h"
#include "provider/rsa/locked_numbers.h"

namespace gpussl {

struct KeyOrigin {
  Routing* routing;
  void* stock_context;  // The default provider's, or null for a legacy key.
};

// What follows from a key's numbers.
class Derived : public InOpenSslHeap {
 public:
  explicit Derived(const RSA* rsa);

  // modulus is empty for a key that is too long for the device.
  [[nodiscard]] std::span<const uint8_t> modulus() const {
    return std::span(modulus_).first(size_);
  }

  Key key;
  const ImplicitRejection rejection;

 private:
  friend class KeyState;

  [[nodiscard]] bool Describes(const RSA* rsa) const;

  const BignumPtr n_, e_;
  const BIGNUM* const d_;  // These two are only compared.
  const BIGNUM* const q_inverse_;
  const size_t size_;
  std::array<uint8_t, rsa::kMaxModulusBytes> modulus_ = {};
  std::unique_ptr<Derived> replaced_;  // Another thread may still be comparing it.
};

// All that a program has of an RSA key that the daemon holds.
class HeldState : public InOpenSslHeap {
 public:
  HeldState(Routing& routing, const KeyTag& tag, const BIGNUM* n);

  [[nodiscard]] std::span<const uint8_t> modulus() const {
    return std::span(modulus_).first(size_);
  }

  HeldHandle handle;

 private:
  const size_t size_;
  std::array<uint8_t, kMostRsaBits / 8> modulus_ = {};
};

class KeyState : public InOpenSslHeap {
 public:
  explicit KeyState(const KeyOrigin& origin) : origin_(origin) {}
  KeyState(const KeyState&) = delete;
  KeyState& operator=(const KeyState&) = delete;
  ~KeyState() { Forget(); }

  [[nodiscard]] const KeyOrigin& origin() const { return origin_; }

  // DerivedFrom makes its result when a call may first go to the device, and again if the program
  // has given a legacy key new numbers. Any thread may call it.
  Derived& DerivedFrom(const RSA* rsa);
  // Forget drops the key from every device. No call may be using it.
  void Forget() noexcept;
  void Lock(RSA* rsa) { locked_ = std::make_unique<LockedNumbers>(rsa, std::move(locked_)); }

  // held is null unless the daemon holds the key. Hold takes a key that is not in use yet.
  [[nodiscard]] HeldState* held() const { return held_.get(); }
  void Hold(const KeyTag& tag, const RSA* rsa) {
    held_ = std::make_unique<HeldState>(*origin_.routing, tag, RSA_get0_n(rsa));
  }

 private:
  const KeyOrigin origin_;
  std::atomic<Derived*> derived_ = nullptr;
  std::unique_ptr<LockedNumbers> locked_;
  std::unique_ptr<HeldState> held_;
};

}  // namespace gpussl
