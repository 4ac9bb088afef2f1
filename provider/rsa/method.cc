#include "provider/rsa/method.h"

#include <openssl/err.h>

#include <array>
#include <cstring>

#include "batching/calls/client/signing_call.h"
#include "batching/schemes/rsa/blocks.h"
#include "cuda/base/wiped.h"
#include "provider/rsa/held_method.h"
#include "provider/rsa/pkcs1_decoding.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

using Block = Wiped<std::array<uint8_t, rsa::kMaxModulusBytes>>;
using PrivateOperation = WaitingCall<SigningCall>;

// Only the default provider's code ever sees a hooked key, so its application data is ours.
constexpr int kStateIndex = 0;

struct Arguments {
  int length;
  const uint8_t* from;
  uint8_t* to;
  RSA* rsa;
  int padding;
};

// Neither of these two makes a system call.
std::optional<CpuReason> WhyUnrouted(const Routing& routing, const RSA* rsa) {
  if (RSA_get0_n(rsa) == nullptr) return CpuReason::kBadInput;
  return routing.WhyUnrouted(RsaSchemeOf(RSA_bits(rsa)));
}

void CountUnrouted(CpuReason reason) {
  Process::Current().Record(nullptr, [&](Counters& counters) { counters[kRsa].RecordCpu(reason); });
}

// RunOnDevice raises `block` to the private exponent, or leaves it unchanged and returns false.
bool RunOnDevice(PrivateOperation& call, Operation operation, const RSA* rsa,
                 std::span<uint8_t> block) {
  const DeviceKey key = {sizeof(rsa::PrivateKey),
                         [rsa](std::span<uint8_t> to) { CopyKey(NumbersOf(rsa), to); }};
  return call.SubmitAndWait(key, Request{operation, 0, block}) && !call->Collect(block).failure;
}

// Whether the padding is good is public, as OAEP is designed to allow.
int DecodeLegacyOaep(std::span<const uint8_t> block, uint8_t* to) {
  const auto size = static_cast<int>(block.size());
  const int length = RSA_padding_check_PKCS1_OAEP(to, size, block.data(), size, size, nullptr, 0);
  if (length < 0) ERR_raise(ERR_LIB_RSA, RSA_R_PADDING_CHECK_FAILED);
  return length;
}

// These two return nothing if the CPU must answer. They are not inlined, so that their buffers are
// off the stack by then.
[[gnu::noinline]] std::optional<int> SignOnDevice(PrivateOperation& operation,
                                                  const Derived& derived, const Arguments& call) {
  const auto [length, from, to, rsa, padding] = call;
  Block buffer;
  const std::span<uint8_t> block = std::span(buffer).first(derived.modulus().size());
  if (length < 0 || !PadForSigning(block, {from, static_cast<size_t>(length)}, padding) ||
      !IsBelow(block, derived.modulus())) {
    operation->Decline(CpuReason::kBadInput);
    return std::nullopt;
  }
  if (!RunOnDevice(operation, Operation::kSign, rsa, block)) return std::nullopt;
  if (padding == RSA_X931_PADDING) TakeLesserRoot(block, derived.modulus());
  std::memcpy(to, block.data(), block.size());
  return static_cast<int>(block.size());
}

[[gnu::noinline]] std::optional<int> DecryptOnDevice(PrivateOperation& operation,
                                                     const Derived& derived,
                                                     const Arguments& call) {
  const auto [length, from, to, rsa, padding] = call;
  Block buffer;
  const std::span<uint8_t> block = std::span(buffer).first(derived.modulus().size());
  if (length < 0 || !PadCiphertext(block, {from, static_cast<size_t>(length)}) ||
      !IsBelow(block, derived.modulus())) {
    operation->Decline(CpuReason::kBadInput);
    return std::nullopt;
  }
  // A provider's OAEP and TLS premaster secrets come with no padding, and are checked by the
  // caller.
  const std::optional<Pkcs1Decoder> decoder = Pkcs1Decoder::For(derived.rejection, padding, block);
  if (padding != RSA_NO_PADDING && padding != RSA_PKCS1_OAEP_PADDING && !decoder) {
    operation->Decline(CpuReason::kPadding);
    return std::nullopt;
  }
  if (!RunOnDevice(operation, Operation::kDecrypt, rsa, block)) return std::nullopt;
  if (decoder) return decoder->Decode(block, to);
  if (padding == RSA_PKCS1_OAEP_PADDING) return DecodeLegacyOaep(block, to);
  std::memcpy(to, block.data(), block.size());
  return static_cast<int>(block.size());
}

// Nothing is written to `to` before the last point that can throw, so the stock method can take
// over.
template <auto OnDevice, auto GetStock>
int Run(KeyState& state, const Arguments& call) {
  const auto on_cpu = [&call] {
    return GetStock(OriginalRsaMethod())(call.length, call.from, call.to, call.rsa, call.padding);
  };
  try {
    Routing& routing = *state.origin().routing;
    if (const std::optional<CpuReason> reason = WhyUnrouted(routing, call.rsa)) {
      CountUnrouted(*reason);
    } else {
      Derived& derived = state.DerivedFrom(call.rsa);
      ASYNC_WAIT_CTX* const context = PausableContext();
      PrivateOperation operation(context, routing.gateway.Get(), routing.offload, derived.key,
                                 /*in_job=*/context != nullptr);
      if (operation->for_device() && OnDevice == DecryptOnDevice) {
        Pkcs1Decoder::Learn(call.rsa, derived.rejection, call.padding);
      }
      const std::optional<int> result =
          operation->for_device() ? OnDevice(operation, derived, call) : std::nullopt;
      return result ? *result : operation->RunOnCpu(on_cpu);
    }
  } catch (const std::exception&) {
    // The process is short of memory.
  }
  return on_cpu();
}

template <auto Private>
int WithHookedState(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  return Private(*static_cast<KeyState*>(RSA_get_ex_data(rsa, kStateIndex)), length, from, to, rsa,
                 padding);
}

int Finish(RSA* rsa) noexcept {
  delete static_cast<KeyState*>(RSA_get_ex_data(rsa, kStateIndex));
  RSA_set_ex_data(rsa, kStateIndex, nullptr);
  return RSA_meth_get_finish(OriginalRsaMethod())(rsa);
}

RSA_METHOD* CopyOf(const RSA_METHOD* method) {
  RSA_METHOD* const copy = RSA_meth_dup(method);
  return copy != nullptr ? copy : throw std::bad_alloc();
}

const RSA_METHOD* Method() {
  static const RSA_METHOD* const method = [] {
    RSA_METHOD* const made = CopyOf(OriginalRsaMethod());
    RSA_meth_set_priv_enc(made, WithHookedState<PrivateEncrypt>);
    RSA_meth_set_priv_dec(made, WithHookedState<PrivateDecrypt>);
    RSA_meth_set_finish(made, Finish);
    return made;
  }();
  return method;
}

}  // namespace

void PrepareRsaMethod() { Method(); }

const RSA_METHOD* OriginalRsaMethod() {
  static const RSA_METHOD* const original = CopyOf(RSA_PKCS1_OpenSSL());
  return original;
}

int PrivateEncrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                   int padding) {
  if (state.held() != nullptr) return HeldPrivateEncrypt(state, length, from, to, rsa, padding);
  return Run<SignOnDevice, RSA_meth_get_priv_enc>(state, {length, from, to, rsa, padding});
}

int PrivateDecrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                   int padding) {
  if (state.held() != nullptr) return HeldPrivateDecrypt(state, length, from, to, rsa, padding);
  return Run<DecryptOnDevice, RSA_meth_get_priv_dec>(state, {length, from, to, rsa, padding});
}

bool CanHookKey(const RSA* key) { return RSA_get_method(key) == RSA_PKCS1_OpenSSL(); }

void HookKey(RSA* key, const KeyOrigin& origin) {
  if (!CanHookKey(key)) return;
  auto state = std::make_unique<KeyState>(origin);
  if (RSA_set_ex_data(key, kStateIndex, state.get()) != 1) throw std::bad_alloc();
  RSA_set_method(key, Method());
  [[maybe_unused]] const KeyState* const freed_by_finish = state.release();
}

KeyState* StateOfHookedKey(const RSA* key) {
  const bool hooked = RSA_get_method(key) == Method();
  return hooked ? static_cast<KeyState*>(RSA_get_ex_data(key, kStateIndex)) : nullptr;
}

}  // namespace gpussl
