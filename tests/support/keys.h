// Generated RSA keys, ordinary and odd, for tests and benchmarks.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/rsa/key_numbers.h"

namespace gpussl::test {

using Bytes = std::vector<uint8_t>;

// Require throws, with OpenSSL's errors, unless `ok`.
void Require(bool ok, const std::string& what);

Bytes RandomBytes(size_t size);
Bytes ToBytes(const BIGNUM* number, size_t size);
BignumPtr ToNumber(const Bytes& bytes);
BignumPtr RandomPrime(int bits, uint64_t e);

// RawKey is a key's numbers, by OpenSSL's parameter names. Tests may change or drop any of them.
class RawKey {
 public:
  static RawKey FromPrimes(const BIGNUM* p, const BIGNUM* q, uint64_t e = 65537);
  // The modulus has p_bits + q_bits bits.
  static RawKey Generate(int p_bits, int q_bits, uint64_t e = 65537);
  // OfSize returns the same balanced key for each call in a process.
  static const RawKey& OfSize(int bits);
  // Many returns `count` different keys, quickly: they share a few primes.
  static std::vector<RawKey> Many(int bits, size_t count);

  [[nodiscard]] const BIGNUM* Get(const std::string& name) const;
  void Set(const std::string& name, BignumPtr value) { values_[name] = std::move(value); }
  void Drop(const std::string& name) { values_.erase(name); }

  [[nodiscard]] size_t bytes() const;
  [[nodiscard]] KeyNumbers numbers() const;
  [[nodiscard]] PkeyPtr Import(OSSL_LIB_CTX* context, const char* type = "RSA") const;

  [[nodiscard]] Bytes RandomInput() const;
  // EdgeInputs returns 0, 1, n - 1, multiples of p and q, and inputs whose results are short.
  [[nodiscard]] std::vector<Bytes> EdgeInputs() const;
  // These use plain exponentiation modulo n.
  [[nodiscard]] Bytes RaiseToE(const Bytes& input) const { return Raise(input, "e"); }
  [[nodiscard]] Bytes RaiseToD(const Bytes& input) const { return Raise(input, "d"); }

 private:
  [[nodiscard]] Bytes Raise(const Bytes& input, const char* exponent) const;

  std::map<std::string, BignumPtr> values_;
};

}  // namespace gpussl::test
