// A private key of any scheme, with its twin in OpenSSL.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/outcome.h"
#include "batching/schemes/request.h"
#include "batching/schemes/scheme.h"
#include "cuda/base/wiped.h"

namespace gpussl {

// No scheme's key is longer in its kernel's format.
inline constexpr size_t kLongestDeviceKey = 16 << 10;
struct alignas(16) DeviceKeyBytes : std::array<uint8_t, kLongestDeviceKey> {};

// Any thread may use a PrivateKey. It is wiped with its last owner. Its methods leave nothing in
// OpenSSL's queue of errors, and may throw std::bad_alloc.
class PrivateKey {
 public:
  struct Result {
    Outcome outcome;  // kDone, kBadInput or kFailedCheck.
    size_t size = 0;
  };

  PrivateKey(const PrivateKey&) = delete;
  PrivateKey& operator=(const PrivateKey&) = delete;
  virtual ~PrivateKey() = default;

  [[nodiscard]] const KeyKind& kind() const { return kind_; }
  [[nodiscard]] const Scheme& scheme() const { return *kind_.scheme; }
  // PublicInfo is a SubjectPublicKeyInfo that is the same however the key was saved: RSA-PSS is
  // rsaEncryption, a curve is named, and a point is uncompressed.
  [[nodiscard]] std::span<const uint8_t> PublicInfo() const { return public_info_; }

  // Check returns kDone, kBadInput or kSignOnly. An executor calls it on its own copy of the input.
  [[nodiscard]] virtual Outcome Check(const Request& request, bool sign_only) const = 0;

  // Run does the operation on this thread. `output` has room for the scheme's longest_output, and
  // does not overlap the input, which must not change meanwhile.
  [[nodiscard]] Result Run(const Request& request, std::span<uint8_t> output) const;

  // CopyForDevice writes the key as its SigningKernel takes it, and returns the length. It is not
  // for a key that is only for the CPU.
  [[nodiscard]] virtual size_t CopyForDevice(DeviceKeyBytes& /*to*/) const { return 0; }
  // AddExtraOutput writes what follows a kernel's output, and returns its length.
  [[nodiscard]] virtual size_t AddExtraOutput(const Request& /*request*/,
                                              std::span<uint8_t> /*to*/) const {
    return 0;
  }

 protected:
  PrivateKey(const KeyKind& kind, std::vector<uint8_t> public_info)
      : kind_(kind), public_info_(std::move(public_info)) {}

  // Compute takes a request that has passed Check.
  [[nodiscard]] virtual Result Compute(const Request& request, std::span<uint8_t> output) const = 0;

 private:
  const KeyKind kind_;
  const std::vector<uint8_t> public_info_;
};

// These throw std::invalid_argument, whose text says what is wrong with "it", the key.
[[nodiscard]] std::unique_ptr<PrivateKey> OpenPrivateKey(std::span<const uint8_t> pkcs8);
[[nodiscard]] std::unique_ptr<PrivateKey> OpenPrivateKey(const EVP_PKEY* key);
// Pkcs8Of returns DER, with the curve's name if it has one.
[[nodiscard]] WipedBytes Pkcs8Of(const EVP_PKEY* key);
[[nodiscard]] PkeyPtr GenerateKey(const Scheme& scheme);

// OpenSSL leaves pieces of a key on the stack, and a thread outlives the key. WipeStack wipes what
// lies below its caller.
void WipeStack();

}  // namespace gpussl
