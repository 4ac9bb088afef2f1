#include "provider/rsa_method.h"

#include <openssl/err.h>

#include <array>
#include <cstring>
#include <vector>

#include "batching/calls/client/rsa_call.h"
#include "batching/common/padding/blocks.h"
#include "cuda/base/wiped.h"
#include "provider/pkcs1_decoding.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

using Block = Wiped<std::array<uint8_t, rsa::kMaxModulusBytes>>;

// Only the default provider's code ever sees a hooked key, so its application data is ours.
constexpr int kStateIndex = 0;

// What follows from a key's numbers. It is made at the first private operation, so public keys cost
// nothing.
struct Derived {
  explicit Derived(const RSA* rsa)
      : key(NumbersOf(rsa)), modulus(RSA_size(rsa)), rejection(RSA_get0_d(rsa), modulus.size()) {
    BN_bn2binpad(RSA_get0_n(rsa), modulus.data(), static_cast<int>(modulus.size()));
  }

  Key key;
  std::vector<uint8_t> modulus;
  const ImplicitRejection rejection;
};

class KeyState {
 public:
  explicit KeyState(KeyOrigin origin) : origin_(std::move(origin)) {}
  KeyState(const KeyState&) = delete;
  KeyState& operator=(const KeyState&) = delete;
  ~KeyState() { Forget(); }

  static KeyState& Of(const RSA* rsa) {
    return *static_cast<KeyState*>(RSA_get_ex_data(rsa, kStateIndex));
  }

  [[nodiscard]] const KeyOrigin& origin() const { return origin_; }

  static Derived& DerivedFrom(const RSA* rsa) {
    std::atomic<Derived*>& kept = Of(rsa).derived_;
    Derived* derived = kept;
    if (derived != nullptr) return *derived;
    auto fresh = std::make_unique<Derived>(rsa);
    return kept.compare_exchange_strong(derived, fresh.get()) ? *fresh.release() : *derived;
  }

  void Forget() noexcept try {
    const std::unique_ptr<Derived> derived(derived_.exchange(nullptr));
    if (derived) origin_.routing->gateway.Get().Forget(derived->key);
  } catch (const std::bad_alloc&) {
    // Only a forked child allocates here, and it has no key on a device yet.
  }

 private:
  const KeyOrigin origin_;
  std::atomic<Derived*> derived_ = nullptr;
};

using PrivateOperation = WaitingCall<RsaCall>;

PrivateOperation Begin(const RSA* rsa, Key& key) {
  Routing& routing = *KeyState::Of(rsa).origin().routing;
  ASYNC_WAIT_CTX* const context = PausableContext();
  PrivateOperation operation(context, routing.gateway.Get(),
                             routing.usable ? routing.offload : Offload::kNever, key,
                             /*in_job=*/context != nullptr);
  if (!routing.usable) operation->Decline(CpuReason::kBadSetting);
  return operation;
}

// RunOnDevice raises `block` to the private exponent, or leaves it unchanged and returns false.
bool RunOnDevice(PrivateOperation& operation, const RSA* rsa, std::span<uint8_t> block) {
  return operation.SubmitAndWait(NumbersOf(rsa), block) && operation->Collect(block);
}

int Sign(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  auto& [key, modulus, rejection] = KeyState::DerivedFrom(rsa);
  PrivateOperation operation = Begin(rsa, key);
  if (operation->for_device()) {
    Block buffer;
    const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
    if (length < 0 || !PadForSigning(block, {from, static_cast<size_t>(length)}, padding) ||
        !IsBelow(block, modulus)) {
      operation->Decline(CpuReason::kBadInput);
    } else if (RunOnDevice(operation, rsa, block)) {
      if (padding == RSA_X931_PADDING) TakeLesserRoot(block, modulus);
      std::memcpy(to, block.data(), block.size());
      return static_cast<int>(block.size());
    }
  }
  return operation->RunOnCpu(
      [&] { return RSA_meth_get_priv_enc(RSA_PKCS1_OpenSSL())(length, from, to, rsa, padding); });
}

int Decrypt(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  auto& [key, modulus, rejection] = KeyState::DerivedFrom(rsa);
  PrivateOperation operation = Begin(rsa, key);
  if (operation->for_device()) {
    Block buffer;
    const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
    // OAEP and TLS premaster secrets come with no padding, and are checked by the caller.
    const bool valid = length >= 0 && PadCiphertext(block, {from, static_cast<size_t>(length)}) &&
                       IsBelow(block, modulus);
    const std::optional<Pkcs1Decoder> decoder =
        valid ? Pkcs1Decoder::For(rsa, rejection, padding, block) : std::nullopt;
    if (!valid) {
      operation->Decline(CpuReason::kBadInput);
    } else if (padding != RSA_NO_PADDING && !decoder) {
      operation->Decline(CpuReason::kPadding);
    } else if (RunOnDevice(operation, rsa, block)) {
      if (decoder) return decoder->Decode(block, to);
      std::memcpy(to, block.data(), block.size());
      return static_cast<int>(block.size());
    }
  }
  return operation->RunOnCpu(
      [&] { return RSA_meth_get_priv_dec(RSA_PKCS1_OpenSSL())(length, from, to, rsa, padding); });
}

// Nothing is written to `to` before the last point that can throw, so the stock method can take
// over.
template <auto Operation, auto GetStock>
int OrStock(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) noexcept try {
  return Operation(length, from, to, rsa, padding);
} catch (...) {
  return GetStock(RSA_PKCS1_OpenSSL())(length, from, to, rsa, padding);
}

int Finish(RSA* rsa) noexcept {
  delete static_cast<KeyState*>(RSA_get_ex_data(rsa, kStateIndex));
  RSA_set_ex_data(rsa, kStateIndex, nullptr);
  return RSA_meth_get_finish(RSA_PKCS1_OpenSSL())(rsa);
}

const RSA_METHOD* Method() {
  static const RSA_METHOD* const method = [] {
    RSA_METHOD* const made = RSA_meth_dup(RSA_PKCS1_OpenSSL());
    if (made == nullptr) throw std::bad_alloc();
    RSA_meth_set_priv_enc(made, OrStock<Sign, RSA_meth_get_priv_enc>);
    RSA_meth_set_priv_dec(made, OrStock<Decrypt, RSA_meth_get_priv_dec>);
    RSA_meth_set_finish(made, Finish);
    return made;
  }();
  return method;
}

}  // namespace

bool CanHookKey(const RSA* key) { return RSA_get_method(key) == RSA_PKCS1_OpenSSL(); }

void HookKey(RSA* key, const KeyOrigin& origin) {
  if (!CanHookKey(key)) return;
  const RSA_METHOD* const method = Method();
  auto state = std::make_unique<KeyState>(origin);
  if (RSA_set_ex_data(key, kStateIndex, state.get()) != 1) throw std::bad_alloc();
  RSA_set_method(key, method);
  [[maybe_unused]] const KeyState* const freed_by_finish = state.release();
}

const KeyOrigin* OriginOfKey(const RSA* key) {
  return RSA_get_method(key) == Method() ? &KeyState::Of(key).origin() : nullptr;
}

void ForgetKeyNumbers(RSA* key) {
  if (key != nullptr && OriginOfKey(key) != nullptr) KeyState::Of(key).Forget();
}

}  // namespace gpussl
