#include "provider/rsa/held_method.h"

#include <openssl/err.h>

#include <algorithm>
#include <array>

#include "batching/schemes/rsa/blocks.h"
#include "cuda/base/wiped.h"
#include "provider/rsa/method.h"
#include "provider/rsa/pkcs1_decoding.h"

namespace gpussl {
namespace {

// A block, and room for the seed that may follow its root.
using Buffer = Wiped<std::array<uint8_t, kMostRsaBits / 8 + sizeof(RejectionSeed)>>;

// Raise replaces the buffer's block by its private root, or returns false with an error raised.
bool Raise(HeldState& held, Operation operation, Buffer& buffer, uint32_t variant = 0) {
  const Request request = {operation, variant, std::span(buffer).first(held.modulus().size())};
  return held.handle.Call(request, buffer).has_value();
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
  Buffer buffer;
  const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
  if (length < 0 || !PadForSigning(block, {from, static_cast<size_t>(length)}, padding) ||
      !IsBelow(block, modulus)) {
    return RefuseAsStock<RSA_meth_get_priv_enc>(length, from, to, rsa, padding);
  }
  if (!Raise(*state.held(), Operation::kSign, buffer)) return -1;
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
  Buffer buffer;
  const std::span<uint8_t> block = std::span(buffer).first(modulus.size());
  if (length < 0 || !PadCiphertext(block, {from, static_cast<size_t>(length)}) ||
      !IsBelow(block, modulus)) {
    return RefuseAsStock<RSA_meth_get_priv_dec>(length, from, to, rsa, padding);
  }
  if (padding == RSA_NO_PADDING) {
    if (!Raise(*state.held(), Operation::kDecrypt, buffer)) return -1;
    std::ranges::copy(block, to);
    return static_cast<int>(block.size());
  }
  const std::optional<bool> is_implicit = Pkcs1Decoder::RejectsImplicitly(padding);
  if (!is_implicit) {
    ERR_raise(ERR_LIB_RSA, RSA_R_UNKNOWN_PADDING_TYPE);
    return -1;
  }
  if (!Raise(*state.held(), Operation::kDecrypt, buffer, *is_implicit ? kWithRejectionSeed : 0)) {
    return -1;
  }
  if (!*is_implicit) return Pkcs1Decoder::DecodeOrFail(block, padding, to);
  Wiped<RejectionSeed> seed;
  std::copy_n(&buffer[block.size()], seed.size(), seed.begin());
  return static_cast<int>(ImplicitRejection::DecodeWith(seed, block, to));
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

}  // namespace gpussl
