// Decides whether the kernels take an RSA key, and copies it into their format.
#pragma once

#include <openssl/bn.h>
#include <openssl/rsa.h>

#include <optional>

#include "batching/schemes/scheme.h"
#include "cuda/rsa/task.h"

namespace gpussl {

// A borrowed view of a key. Any pointer may be null.
struct KeyNumbers {
  const BIGNUM* n = nullptr;
  const BIGNUM* e = nullptr;
  const BIGNUM* prime[2] = {};
  const BIGNUM* exponent[2] = {};
  const BIGNUM* q_inverse = nullptr;
  bool more_primes = false;
};

// The lengths that a caller knows of a key whose numbers are elsewhere.
struct KeyShape {
  int bits, exponent_bits, primes, prime_bits;
};

[[nodiscard]] KeyNumbers NumbersOf(const RSA* rsa);

// WhyUnsupported returns nothing for a key that the kernels take. It reads only lengths.
[[nodiscard]] std::optional<CpuReason> WhyUnsupported(const KeyNumbers& numbers);
[[nodiscard]] std::optional<CpuReason> WhyUnsupported(const KeyShape& shape);

[[nodiscard]] KeyKind KindOf(const KeyNumbers& numbers);
[[nodiscard]] KeyKind KindOf(const KeyShape& shape);

// CopyKey fills all of `key` from a supported key, in constant time.
void CopyKey(const KeyNumbers& numbers, rsa::PrivateKey& key);

}  // namespace gpussl
