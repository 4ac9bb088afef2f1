#include "provider/rsa_method.h"

#include <openssl/err.h>

#include <array>
#include <cstring>

#include "cuda/wiped.h"
#include "provider/pkcs1_decoding.h"
#include "provider/private_operation.h"

namespace gpussl {
namespace {

using Block = Wiped<std::array<uint8_t, rsa::kMaxModulusBytes>>;

// Only the default provider's code ever sees a hooked key, so its application data is ours.
constexpr int kStateIndex = 0;

KeyNumbers NumbersOf(const RSA* rsa) {
  return {.n = RSA_get0_n(rsa),
          .e = RSA_get0_e(rsa),
          .prime = {RSA_get0_p(rsa), RSA_get0_q(rsa)},
          .exponent = {RSA_get0_dmp1(rsa), RSA_get0_dmq1(rsa)},
          .q_inverse = RSA_get0_iqmp(rsa),
          .more_primes = RSA_get_multi_prime_extra_count(rsa) > 0};
}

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

  // The Key is made at the first private operation, so public keys cost nothing.
  Key& key(const KeyNumbers& numbers) {
    Key* key = key_;
    if (key != nullptr) return *key;
    auto fresh = std::make_unique<Key>(numbers);
    return key_.compare_exchange_strong(key, fresh.get()) ? *fresh.release() : *key;
  }

  void Forget() noexcept try {
    const std::unique_ptr<Key> key(key_.exchange(nullptr));
    if (key) origin_.routing->gateway.Get().Forget(*key);
  } catch (const std::bad_alloc&) {
    // Only a forked child allocates here, and it has no key on a device yet.
  }

 private:
  const KeyOrigin origin_;
  std::atomic<Key*> key_ = nullptr;
};

PrivateOperation Begin(const RSA* rsa) {
  KeyState& state = KeyState::Of(rsa);
  const KeyNumbers numbers = NumbersOf(rsa);
  return {*state.origin().routing, state.key(numbers), numbers};
}

// The input of either operation is public, or its padding decides the comparison.
bool IsBelowModulus(std::span<const uint8_t> block, const RSA* rsa) {
  std::array<uint8_t, rsa::kMaxModulusBytes> modulus;
  BN_bn2binpad(RSA_get0_n(rsa), modulus.data(), static_cast<int>(block.size()));
  return std::memcmp(block.data(), modulus.data(), block.size()) < 0;
}

// PadForSigning leaves no error behind: on failure the stock method runs and raises its own.
bool PadForSigning(std::span<uint8_t> block, const uint8_t* from, int length, int padding) {
  const int size = static_cast<int>(block.size());
  switch (padding) {
    case RSA_PKCS1_PADDING:
      return length <= size - RSA_PKCS1_PADDING_SIZE &&
             RSA_padding_add_PKCS1_type_1(block.data(), size, from, length) == 1;
    case RSA_X931_PADDING:
      return length <= size - 2 && RSA_padding_add_X931(block.data(), size, from, length) == 1;
    case RSA_NO_PADDING:
      return length == size && RSA_padding_add_none(block.data(), size, from, length) == 1;
    default:
      return false;
  }
}

// An X9.31 signature is the lesser of s and n - s, both of which are public.
void TakeLesserRoot(std::span<uint8_t> signature, const RSA* rsa) {
  std::array<uint8_t, rsa::kMaxModulusBytes> other;
  BN_bn2binpad(RSA_get0_n(rsa), other.data(), static_cast<int>(signature.size()));
  int borrow = 0;
  for (size_t i = signature.size(); i-- > 0;) {
    const int difference = other[i] - signature[i] - borrow;
    other[i] = static_cast<uint8_t>(difference);
    borrow = difference < 0 ? 1 : 0;
  }
  if (std::memcmp(other.data(), signature.data(), signature.size()) < 0) {
    std::memcpy(signature.data(), other.data(), signature.size());
  }
}

int Sign(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  PrivateOperation operation = Begin(rsa);
  if (operation.for_device()) {
    Block buffer;
    const std::span<uint8_t> block = std::span(buffer).first(RSA_size(rsa));
    if (length < 0 || !PadForSigning(block, from, length, padding) || !IsBelowModulus(block, rsa)) {
      operation.Decline(CpuReason::kBadInput);
    } else if (operation.RunOnDevice(block)) {
      if (padding == RSA_X931_PADDING) TakeLesserRoot(block, rsa);
      std::memcpy(to, block.data(), block.size());
      return static_cast<int>(block.size());
    }
  }
  return operation.RunOnCpu(
      [&] { return RSA_meth_get_priv_enc(RSA_PKCS1_OpenSSL())(length, from, to, rsa, padding); });
}

// PadCiphertext accepts a short one, as OpenSSL does, since some senders drop leading zeros.
bool PadCiphertext(std::span<uint8_t> block, const uint8_t* from, int length) {
  if (length <= 0 || static_cast<size_t>(length) > block.size()) return false;
  std::memcpy(block.last(length).data(), from, length);
  return true;
}

int Decrypt(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  PrivateOperation operation = Begin(rsa);
  if (operation.for_device()) {
    Block buffer;
    const std::span<uint8_t> block = std::span(buffer).first(RSA_size(rsa));
    // The default provider asks for no padding when it checks OAEP or a TLS premaster secret.
    std::optional<Pkcs1Decoder> decoder;
    if (!PadCiphertext(block, from, length) || !IsBelowModulus(block, rsa)) {
      operation.Decline(CpuReason::kBadInput);
    } else if (padding != RSA_NO_PADDING && !(decoder = Pkcs1Decoder::For(rsa, padding, block))) {
      operation.Decline(CpuReason::kPadding);
    } else if (operation.RunOnDevice(block)) {
      if (decoder) return decoder->Decode(block, to);
      std::memcpy(to, block.data(), block.size());
      return static_cast<int>(block.size());
    }
  }
  return operation.RunOnCpu(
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
