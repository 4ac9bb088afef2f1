// Decides whether the kernels take an RSA key, and copies it into their format.
#pragma once

#include <openssl/bn.h>
#include <openssl/rsa.h>

#include <optional>
#include <span>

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

[[nodiscard]] KeyNumbers NumbersOf(const RSA* rsa);

// WhyUnsupported returns nothing for a key that the kernels take. These two read only lengths.
[[nodiscard]] std::optional<CpuReason> WhyUnsupported(const KeyNumbers& numbers);
[[nodiscard]] KeyKind KindOf(const KeyNumbers& numbers);

// CopyKey fills all of `key` from a supported key, in constant time.
void CopyKey(const KeyNumbers& numbers, rsa::PrivateKey& key);
// This one takes room for an rsa::PrivateKey, aligned as that is.
void CopyKey(const KeyNumbers& numbers, std::span<uint8_t> key);

}  // namespace gpussl
