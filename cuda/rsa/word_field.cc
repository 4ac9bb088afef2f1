#include "cuda/rsa/word_field.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>

namespace gpussl::rsa {

// No composite below 2^32 passes the Miller-Rabin test for these three bases.
bool IsPrime(uint32_t odd) {
  const WordField field(odd);
  const int twos = std::countr_zero(odd - 1);
  return std::ranges::all_of(std::array{2U, 7U, 61U}, [&](uint32_t base) {
    uint32_t x = field.Power(base, (odd - 1) >> twos);
    if (x == 1) return true;
    for (int i = 1; i < twos && x != odd - 1; ++i) x = field.Times(x, x);
    return x == odd - 1;
  });
}

uint32_t WordField::Power(uint32_t base, uint32_t exponent) const {
  uint32_t result = 1;
  for (; exponent != 0; exponent >>= 1, base = Times(base, base)) {
    if ((exponent & 1) != 0) result = Times(result, base);
  }
  return result;
}

uint32_t WordField::Product(Primes primes) const {
  uint32_t result = 1;
  for (const uint32_t prime : primes) {
    if (prime != prime_) result = Times(result, prime);
  }
  return result;
}

std::vector<uint32_t> WordField::Cofactors(Primes primes, uint32_t scale) const {
  std::vector<uint32_t> cofactors(primes.size());
  uint32_t before = scale;
  for (size_t i = 0; i < primes.size(); ++i) {
    cofactors[i] = before;
    if (primes[i] != prime_) before = Times(before, primes[i]);
  }
  uint32_t after = 1;
  for (size_t i = primes.size(); i-- > 0;) {
    cofactors[i] = Times(cofactors[i], after);
    if (primes[i] != prime_) after = Times(after, primes[i]);
  }
  return cofactors;
}

std::vector<uint32_t> LargestPrimes(int bits, int count, uint32_t rest, uint32_t step,
                                    bool (*suits)(uint32_t)) {
  const uint32_t top = 1U << bits;
  std::vector<uint32_t> primes;
  for (uint32_t candidate = top - (top - rest) % step; std::ssize(primes) < count;
       candidate -= step) {
    if (top - candidate >= top >> kGapBits) throw std::logic_error("too few primes for a base");
    if ((suits == nullptr || suits(candidate)) && IsPrime(candidate)) primes.push_back(candidate);
  }
  return primes;
}

void MultiplyLimbs(std::span<uint32_t> limbs, Primes primes, uint32_t except) {
  for (const uint32_t prime : primes) {
    if (prime == except) continue;
    uint64_t carry = 0;
    for (uint32_t& limb : limbs) {
      carry = Mad(limb, prime, carry >> 32);
      limb = static_cast<uint32_t>(carry);
    }
  }
}

std::vector<uint32_t> LimbsOfProduct(Primes primes) {
  std::vector<uint32_t> limbs = {1};
  limbs.resize(primes.size());
  MultiplyLimbs(limbs, primes);
  while (limbs.back() == 0) limbs.pop_back();
  return limbs;
}

}  // namespace gpussl::rsa
