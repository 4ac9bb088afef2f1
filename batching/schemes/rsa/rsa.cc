#include "batching/schemes/rsa/rsa.h"

#include <openssl/err.h>
#include <openssl/rsa.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "batching/common/system/errors_hidden.h"
#include "batching/schemes/rsa/blocks.h"
#include "batching/schemes/rsa/key_numbers.h"
#include "batching/schemes/rsa/sign_only.h"
#include "batching/schemes/spares.h"

namespace gpussl {
namespace {

using OwnedRsa = OsslPtr<RSA, RSA_free>;

// Under legacy_api, gpussl's provider takes over the keys of OpenSSL's own method, and leaves those
// of a copy alone.
const RSA_METHOD* CpuMethod() {
  static const RSA_METHOD* const method = RSA_meth_dup(RSA_PKCS1_OpenSSL());
  return method != nullptr ? method : throw std::bad_alloc();
}

void RequireUsableSize(const RSA* key) {
  const int bits = RSA_bits(key);
  if (bits >= kLeastRsaBits && bits <= kMostRsaBits) return;
  throw std::invalid_argument("it has " + std::to_string(bits) + " bits; gpussl takes RSA of " +
                              std::to_string(kLeastRsaBits) + " to " +
                              std::to_string(kMostRsaBits));
}

// PKCS#1 has zeros for the primes of a key that lacks them, and OpenSSL would divide by those.
OwnedRsa WithoutPrimes(const RSA* key) {
  OwnedRsa copy(RSA_new());
  BignumPtr n(BN_dup(RSA_get0_n(key)));
  BignumPtr e(BN_dup(RSA_get0_e(key)));
  BignumPtr d(BN_dup(RSA_get0_d(key)));
  if (!copy || !n || !e || !d) throw std::bad_alloc();
  RSA_set0_key(copy.get(), n.release(), e.release(), d.release());
  return copy;
}

// OpenSSL's general decoder would take a millisecond for each key.
OwnedRsa Decode(std::span<const uint8_t> der) {
  const uint8_t* at = der.data();
  OwnedRsa key(d2i_RSAPrivateKey(nullptr, &at, std::ssize(der)));
  if (!key) throw std::invalid_argument("it is damaged");
  RequireUsableSize(key.get());
  if (BN_is_zero(RSA_get0_p(key.get())) == 1) key = WithoutPrimes(key.get());
  RSA_set_method(key.get(), CpuMethod());
  return key;
}

std::vector<uint8_t> PublicInfoOf(const RSA* key) {
  const OsslPtr<X509_PUBKEY, X509_PUBKEY_free> info(X509_PUBKEY_new());
  uint8_t* numbers = nullptr;
  const int size = i2d_RSAPublicKey(key, &numbers);
  if (!info || size <= 0 ||
      X509_PUBKEY_set0_param(info.get(), OBJ_nid2obj(NID_rsaEncryption), V_ASN1_NULL, nullptr,
                             numbers, size) != 1) {
    OPENSSL_free(numbers);
    throw std::bad_alloc();
  }
  std::vector<uint8_t> der(std::max(i2d_X509_PUBKEY(info.get(), nullptr), 0));
  uint8_t* at = der.data();
  if (der.empty() || i2d_X509_PUBKEY(info.get(), &at) <= 0) throw std::bad_alloc();
  return der;
}

// With an input below the modulus, OpenSSL fails only on a key that is no key, or for want of
// memory. It may then have no room even to say so. Succeeded takes its result, and throws for that.
bool Succeeded(int result) {
  if (result > 0) return true;
  for (auto error = ERR_get_error(); error != 0; error = ERR_get_error()) {
    const int reason = ERR_GET_REASON(error);
    if (ERR_GET_LIB(error) == ERR_LIB_RSA && reason == RSA_R_BAD_E_VALUE) return false;
    if (ERR_GET_LIB(error) == ERR_LIB_BN &&
        (reason == BN_R_CALLED_WITH_EVEN_MODULUS || reason == BN_R_NO_INVERSE ||
         reason == BN_R_DIV_BY_ZERO || reason == BN_R_TOO_MANY_ITERATIONS)) {
      return false;
    }
  }
  throw std::bad_alloc();
}

// OpenSSL checks each result of the quick way, and trusts d when one fails. This finds a key whose
// d is damaged too.
bool IsRoot(std::span<const uint8_t> output, std::span<const uint8_t> input, RSA* key) {
  WipedBytes back(input.size());
  return Succeeded(RSA_public_encrypt(static_cast<int>(output.size()), output.data(), back.data(),
                                      key, RSA_NO_PADDING)) &&
         CRYPTO_memcmp(back.data(), input.data(), input.size()) == 0;
}

class RsaTwin final : public PrivateKey {
 public:
  RsaTwin(std::span<const uint8_t> der, const RSA* key)
      : PrivateKey(KindOf(NumbersOf(key)), PublicInfoOf(key)),
        der_(der.size()),
        bits_(RSA_bits(key)),
        modulus_(RSA_size(key)),
        rejection_(RSA_get0_d(key), modulus_.size()) {
    std::ranges::copy(der, der_.begin());
    BN_bn2bin(RSA_get0_n(key), modulus_.data());
  }

  [[nodiscard]] Outcome Check(const Request& request, bool sign_only) const override {
    const bool signs = request.operation == Operation::kSign && request.variant == 0;
    const bool decrypts =
        request.operation == Operation::kDecrypt && request.variant <= kWithRejectionSeed;
    if ((!signs && !decrypts) || request.input.size() != modulus_.size() ||
        !IsBelow(request.input, modulus_)) {
      return Outcome::kBadInput;
    }
    const bool is_forbidden = sign_only && !(signs && IsSignatureBlock(request.input, bits_));
    return is_forbidden ? Outcome::kSignOnly : Outcome::kDone;
  }

  [[nodiscard]] size_t CopyForDevice(DeviceKeyBytes& to) const override {
    static_assert(sizeof(rsa::PrivateKey) <= kLongestDeviceKey);
    CopyKey(NumbersOf(Decode(der_).get()), to);
    WipeStack();
    return sizeof(rsa::PrivateKey);
  }

  [[nodiscard]] size_t AddExtraOutput(const Request& request,
                                      std::span<uint8_t> to) const override {
    if (request.variant != kWithRejectionSeed) return 0;
    std::ranges::copy(rejection_.SeedFor(request.input), to.begin());
    return sizeof(RejectionSeed);
  }

 private:
  [[nodiscard]] Result Compute(const Request& request, std::span<uint8_t> output) const override {
    OwnedRsa key = proven_.Take();
    const bool is_proven = key != nullptr;
    if (!is_proven) key = Decode(der_);

    const std::span<uint8_t> root = output.first(modulus_.size());
    if (!Succeeded(RSA_private_decrypt(static_cast<int>(root.size()), request.input.data(),
                                       root.data(), key.get(), RSA_NO_PADDING)) ||
        (!is_proven && !IsRoot(root, request.input, key.get()))) {
      Wipe(root.data(), root.size());
      return {Outcome::kFailedCheck};
    }
    proven_.Return(std::move(key));
    return {Outcome::kDone, root.size() + AddExtraOutput(request, output.subspan(root.size()))};
  }

  WipedBytes der_;  // An RSAPrivateKey of PKCS#1.
  const int bits_;
  std::vector<uint8_t> modulus_;
  const ImplicitRejection rejection_;
  mutable Spares<OwnedRsa> proven_;  // Copies, each of which has given one right result.
};

}  // namespace

std::unique_ptr<PrivateKey> OpenRsaKey(const Scheme& /*scheme*/, const PKCS8_PRIV_KEY_INFO& info) {
  const uint8_t* start = nullptr;
  int size = 0;
  PKCS8_pkey_get0(nullptr, &start, &size, nullptr, &info);
  const std::span<const uint8_t> der(start, size);
  return std::make_unique<RsaTwin>(der, Decode(der).get());
}

const Scheme& RsaSchemeOf(int modulus_bits) {
  return *std::ranges::find_if(Schemes(), [modulus_bits](const Scheme& row) {
    return row.algorithm == kRsa && (modulus_bits <= row.bits || !row.has_kernel());
  });
}

const Scheme& RsaSchemeOf(std::span<const uint8_t> public_key) {
  const ErrorsHidden hidden;
  const uint8_t* at = public_key.data();
  const OwnedRsa key(d2i_RSAPublicKey(nullptr, &at, std::ssize(public_key)));
  if (!key) throw std::invalid_argument("it is damaged");
  RequireUsableSize(key.get());
  return RsaSchemeOf(RSA_bits(key.get()));
}

}  // namespace gpussl
