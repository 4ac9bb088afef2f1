// Public arithmetic modulo word-sized primes, for computing a basis. It is not in constant time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/rsa/residue.h"

namespace gpussl::rsa {

using Primes = std::span<const uint32_t>;

class WordField {
 public:
  explicit WordField(uint32_t prime) : prime_(prime) {}

  [[nodiscard]] uint32_t Times(uint64_t x, uint64_t y) const {
    return static_cast<uint32_t>(x * y % prime_);
  }
  [[nodiscard]] uint32_t Power(uint32_t base, uint32_t exponent) const;
  [[nodiscard]] uint32_t Inverse(uint32_t x) const { return Power(x, prime_ - 2); }
  // Words returns 2^(32 count).
  [[nodiscard]] uint32_t Words(int count) const { return Power(2, 32 * count); }
  // Product multiplies all of `primes` but this field's own.
  [[nodiscard]] uint32_t Product(Primes primes) const;
  // Cofactors returns, for each of `primes`, `scale` times Product of the others.
  [[nodiscard]] std::vector<uint32_t> Cofactors(Primes primes, uint32_t scale) const;
  [[nodiscard]] Prime prime() const {
    return {prime_, 0U - static_cast<uint32_t>(InverseOfOdd(prime_))};
  }

 private:
  uint32_t prime_;
};

// IsPrime takes an odd number above 61.
bool IsPrime(uint32_t odd);

// LargestPrimes returns the `count` largest primes below 2^bits that are `rest` modulo `step`,
// from the top down, and that pass `suits` if there is one. It throws if they are not all within
// kGapBits of 2^bits.
std::vector<uint32_t> LargestPrimes(int bits, int count, uint32_t rest, uint32_t step,
                                    bool (*suits)(uint32_t) = nullptr);

// MultiplyLimbs multiplies `limbs` by all of `primes` but `except`, dropping what overflows.
void MultiplyLimbs(std::span<uint32_t> limbs, Primes primes, uint32_t except = 0);

// LimbsOfProduct returns the product of `primes`, with no leading zero.
std::vector<uint32_t> LimbsOfProduct(Primes primes);

}  // namespace gpussl::rsa
