#include "provider/held_method.h"

#include <openssl/err.h>
#include <openssl/proverr.h>

#include <algorithm>
#include <array>
#include <thread>

#include "batching/calls/client/nap.h"
#include "batching/calls/client/rsa_call.h"
#include "batching/schemes/rsa/blocks.h"
#include "cuda/base/wiped.h"
#include "provider/pkcs1_decoding.h"
#include "provider/rsa_method.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

constexpr Duration kBetweenTries = 10ms;

using Reply = DeskClient::Reply;

int Fail(const HeldState& held, int reason, const std::string& why) {
  ERR_raise_data(ERR_LIB_PROV, reason, "gpussl cannot use the held key \"%s\": %s",
                 std::string(held.tag.name()).c_str(), why.c_str());
  return -1;
}

// The daemon's threads take the place that the caller's own has with a key file, so the same
// measurements choose between them and the device.
Reply TryOnce(Routing& routing, HeldState& held, std::optional<CpuReason> why_unrouted,
              const HeldRequest& request, std::span<uint8_t> block) {
  Offloader& offloader = routing.gateway.Get();
  if (why_unrouted) {
    const Guest guest;
    Reply reply = offloader.desks().Ask(request, block);
    if (reply.kind == Reply::Kind::kDone) CountUnrouted(*why_unrouted);
    return reply;
  }
  ASYNC_WAIT_CTX* const context = PausableContext();
  WaitingCall<RsaCall> call(context, offloader, routing.offload, held.key,
                            /*in_job=*/context != nullptr);
  if (call->for_device() && call.SubmitAndWait(request, block) &&
      call->Collect(block, request.seed))
    return {};
  // A job may have been resumed in a forked child, which has desks of its own.
  return call->RunAtDesk(routing.gateway.Get().desks(), request, block);
}

void Rest(Routing& routing) {
  WaitingCall<Nap> nap(PausableContext(), routing.gateway.Get(), kBetweenTries);
  if (!nap.SubmitAndWait()) std::this_thread::sleep_for(kBetweenTries);
}

// Raise replaces `block` by its private root, or returns false with an error raised.
bool Raise(KeyState& state, const RSA* rsa, std::span<uint8_t> block,
           RejectionSeed* seed = nullptr) {
  HeldState& held = *state.held();
  Routing& routing = *state.origin().routing;
  if (routing.is_skipped) {
    Fail(held, PROV_R_NOT_SUPPORTED,
         "this program is named in skip_programs, so it may not connect to the daemon");
    return false;
  }
  const std::optional<CpuReason> why_unrouted = WhyUnrouted(routing, rsa);
  for (std::optional<Time> since;; Rest(routing)) {
    const Reply reply = TryOnce(routing, held, why_unrouted, {held.tag, seed}, block);
    if (reply.kind == Reply::Kind::kDone) return true;
    if (!since) since = Clock::now();
    if (reply.kind == Reply::Kind::kAway && routing.gateway.Get().desks().MayWait(*since, reply)) {
      continue;
    }
    Fail(held, PROV_R_NO_KEY_SET, reply.problem);
    return false;
  }
}

// The stock method refuses bad input before it looks for a private exponent, with its own errors.
template <auto GetStock>
int RefuseAsStock(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  return GetStock(OriginalRsaMethod())(length, from, to, rsa, padding);
}

int OutOfMemory() {
  ERR_raise(ERR_LIB_PROV, ERR_R_MALLOC_FAILURE);
  return -1;
}

}  // namespace

int HeldPrivateEncrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                       int padding) try {
  const std::span<const uint8_t> modulus = state.held()->modulus();
  Wiped<std::array<uint8_t, kMostHeldBits / 8>> buffer;
  const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
  if (length < 0 || !PadForSigning(block, {from, static_cast<size_t>(length)}, padding) ||
      !IsBelow(block, modulus)) {
    return RefuseAsStock<RSA_meth_get_priv_enc>(length, from, to, rsa, padding);
  }
  if (!Raise(state, rsa, block)) return -1;
  if (padding == RSA_X931_PADDING) TakeLesserRoot(block, modulus);
  std::ranges::copy(block, to);
  return static_cast<int>(block.size());
} catch (const std::exception&) {
  return OutOfMemory();
}

// A provider's OAEP and TLS premaster secrets come with no padding, and are checked by the caller.
int HeldPrivateDecrypt(KeyState& state, int length, const uint8_t* from, uint8_t* to, RSA* rsa,
                       int padding) try {
  const std::span<const uint8_t> modulus = state.held()->modulus();
  Wiped<std::array<uint8_t, kMostHeldBits / 8>> buffer;
  const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
  if (length < 0 || !PadCiphertext(block, {from, static_cast<size_t>(length)}) ||
      !IsBelow(block, modulus)) {
    return RefuseAsStock<RSA_meth_get_priv_dec>(length, from, to, rsa, padding);
  }
  if (padding == RSA_NO_PADDING) {
    if (!Raise(state, rsa, block)) return -1;
    std::ranges::copy(block, to);
    return static_cast<int>(block.size());
  }
  const std::optional<bool> is_implicit = Pkcs1Decoder::RejectsImplicitly(padding);
  if (!is_implicit) {
    ERR_raise(ERR_LIB_RSA, RSA_R_UNKNOWN_PADDING_TYPE);
    return -1;
  }
  Wiped<RejectionSeed> seed;
  if (!Raise(state, rsa, block, *is_implicit ? &seed : nullptr)) return -1;
  return *is_implicit ? static_cast<int>(ImplicitRejection::DecodeWith(seed, block, to))
                      : Pkcs1Decoder::DecodeOrFail(block, padding, to);
} catch (const std::exception&) {
  return OutOfMemory();
}

bool IsPairedWithDaemon(RSA* rsa) {
  constexpr std::array<uint8_t, 6> kMessage = {'g', 'p', 'u', 's', 's', 'l'};
  std::vector<uint8_t> signature(RSA_size(rsa));
  std::vector<uint8_t> message(signature.size());
  const int size = RSA_private_encrypt(kMessage.size(), kMessage.data(), signature.data(), rsa,
                                       RSA_PKCS1_PADDING);
  return size > 0 &&
         RSA_public_decrypt(size, signature.data(), message.data(), rsa, RSA_PKCS1_PADDING) ==
             std::ssize(kMessage) &&
         std::ranges::equal(std::span(message).first(kMessage.size()), kMessage);
}

void RefuseExport(const HeldState& held) {
  const std::string_view name = held.tag.name();
  ERR_raise_data(ERR_LIB_PROV, PROV_R_NOT_A_PRIVATE_KEY,
                 "only the gpussl daemon has the key \"%.*s\"; its public half can be exported",
                 static_cast<int>(name.size()), name.data());
}

}  // namespace gpussl
