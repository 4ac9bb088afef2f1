// ECDSA with a given nonce, in OpenSSL's own arithmetic, for the kernels to be compared with.
#pragma once

#include <openssl/ec.h>

#include <span>

#include "batching/schemes/scheme.h"
#include "tests/support/keys.h"

namespace gpussl::test {

// Numbers are big-endian, and as long as the order. A signature is r and then s.
class PlainEcdsa {
 public:
  explicit PlainEcdsa(const Scheme& scheme);

  [[nodiscard]] size_t bytes() const { return bytes_; }
  // OrderPlus returns n + `offset`.
  [[nodiscard]] Bytes OrderPlus(int offset) const;
  // Negated returns n - x.
  [[nodiscard]] Bytes Negated(const Bytes& x) const;
  [[nodiscard]] Bytes Reduced(const Bytes& any) const;
  [[nodiscard]] Bytes RandomScalar() const { return Reduced(RandomBytes(2 * bytes_)); }

  // Nonce is the one that cuda/ec/signature.h defines.
  [[nodiscard]] Bytes Nonce(const Bytes& d, std::span<const uint8_t> seed, int task,
                            const Bytes& digest) const;
  [[nodiscard]] Bytes Sign(const Bytes& d, const Bytes& digest, const Bytes& k) const;
  // NonceIn solves a signature for its nonce.
  [[nodiscard]] Bytes NonceIn(const Bytes& d, const Bytes& digest, const Bytes& signature) const;
  // Verifies leaves the digest's truncation to OpenSSL.
  [[nodiscard]] bool Verifies(const Bytes& d, const Bytes& digest, const Bytes& signature) const;

 private:
  [[nodiscard]] const BIGNUM* order() const { return EC_GROUP_get0_order(group_.get()); }
  [[nodiscard]] Bytes Truncated(const Bytes& digest) const;
  // Solve returns (digest + r * d) / divisor.
  [[nodiscard]] Bytes Solve(const Bytes& d, const Bytes& digest, const Bytes& r,
                            const Bytes& divisor) const;

  const size_t bytes_;
  const OsslPtr<EC_GROUP, EC_GROUP_free> group_;
  const OsslPtr<BN_CTX, BN_CTX_free> context_{BN_CTX_new()};
};

}  // namespace gpussl::test
