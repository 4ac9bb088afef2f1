#include "cuda/rsa/wide_key.h"

#include <algorithm>
#include <array>
#include <span>

#include "cuda/base/wiped.h"
#include "cuda/rsa/prime_field.h"
#include "cuda/rsa/wide_basis.h"
#include "cuda/rsa/word_field.h"

namespace gpussl::rsa {
namespace {

using Factors = std::span<const WideFactors>;

// A number times 2^32, fully reduced modulo each of WideBasis::factors.
using Forms = Wiped<std::array<uint32_t, 2 * kMaxWideResidues>>;

Forms FormsOf(const Digits& digits, int size, Factors factors) {
  Forms x;
  for (int limb = 0; limb < PrimeLimbs(size); ++limb) {
    const auto word = static_cast<uint32_t>(digits[limb / 2] >> limb % 2 * 32);
    for (size_t i = 0; i < factors.size(); ++i) x[i] = Absorb(x[i], word, factors[i].prime);
  }
  for (size_t i = 0; i < factors.size(); ++i) {
    x[i] = Times(x[i], factors[i].to_form, factors[i].prime);
  }
  return x;
}

// InverseOfProduct uses Fermat's theorem, so only the public primes choose what it does.
Forms InverseOfProduct(const Forms& x, const Forms& y, Factors factors) {
  Forms power;
  Forms result;
  for (size_t i = 0; i < factors.size(); ++i) {
    power[i] = Times(x[i], y[i], factors[i].prime);
    result[i] = factors[i].one;
  }
  for (int bit = 0; bit < 30; ++bit) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const Prime prime = factors[i].prime;
      if (((prime.value - 2) >> bit & 1) != 0) result[i] = Times(result[i], power[i], prime);
      power[i] = Times(power[i], power[i], prime);
    }
  }
  return result;
}

// Recode finds the steps from the last to the first. While the exponent is odd a step multiplies,
// and takes away its lowest three bits. While it is even a step squares, and halves it. So after a
// multiplication come three squarings, and once the exponent is 0 every step squares.
void Recode(const uint32_t (&exponent)[kMaxPrimeLimbs], int size, std::span<uint16_t> schedule) {
  // These many steps stay within one digit, and square at least once.
  constexpr int kPeriodsToADigit = 8;
  static_assert(kPeriodsToADigit * kWidePeriod + kWideWindowBits < 64);
  constexpr uint64_t kWindow = (1 << kWideWindowBits) - 1;

  Digits rest = DigitsOf(exponent);
  const int periods = WidePeriods(PrimeLimbs(size));
  for (int first = 0; first < periods; first += kPeriodsToADigit) {
    uint64_t squarings = 0;
    for (int period = first; period < std::min(first + kPeriodsToADigit, periods); ++period) {
      uint64_t plan = 0;
      for (int position = kWidePeriod - 1; position >= 0; --position) {
        const uint64_t window = rest[0] >> squarings & kWindow;
        uint64_t multiplies = window & 1;
        asm("" : "+r"(multiplies));  // Hides from the compiler that this is a choice.
        rest[0] -= (window & (0 - multiplies)) << squarings;
        plan |= multiplies << position | multiplies << (8 + window / 2);
        squarings += 1 - multiplies;
      }
      schedule[period] = static_cast<uint16_t>(plan);
    }
    for (int i = 0; i < PrimeLimbs(size) / 2; ++i) {
      uint64_t digit = rest[i] >> squarings | rest[i + 1] << (64 - squarings) % 64;
      asm("" : "+r"(digit));  // The check under valgrind cannot follow a vector's shift.
      rest[i] = digit;
    }
  }
}

void StoreHalf(const Forms& own, const Forms& over_own, const Forms& over_other,
               const Remainders& remainders, int size, WideHalf& half) {
  const WideBasis& basis = WideBasisFor(size);
  const Forms a_squared = FormsOf(remainders.a_squared, size, basis.factors);
  const size_t residues = basis.factors.size() / 2;
  const Forms one = FormsOf(remainders.m, size, Factors(basis.factors).last(residues));
  for (size_t i = 0; i < residues; ++i) {
    const size_t j = residues + i;
    const WideFactors& a = basis.factors[i];
    const WideFactors& b = basis.factors[j];
    half.own[i] = {over_own[i], Times(own[j], b.to_word, b.prime)};
    half.a_squared[i] = {Times(a_squared[i], a.to_word, a.prime),
                         Times(a_squared[j], b.to_word, b.prime)};
    half.crt_factor[i] = {Times(over_other[i], a.to_factor, a.prime),
                          Times(over_other[j], b.to_factor, b.prime)};
    half.one[i] = Times(one[i], b.to_word, b.prime);
  }
  half.over_own = Times(over_own[residues], basis.to_over_own, basis.factors[residues].prime);
}

}  // namespace

void PrepareWideKey(const PrivateKey& key, int size, KeyImage& image) {
  const WideBasis& basis = WideBasisFor(size);
  const Digits primes[] = {DigitsOf(key.prime[0]), DigitsOf(key.prime[1])};
  const Forms own[] = {FormsOf(primes[0], size, basis.factors),
                       FormsOf(primes[1], size, basis.factors)};
  const Forms over_n = InverseOfProduct(own[0], own[1], basis.factors);

  Forms over_own[2];
  Forms over_other[2] = {FormsOf(DigitsOf(key.q_inverse), size, basis.factors)};  // Modulo own.
  for (size_t i = 0; i < basis.factors.size(); ++i) {
    const Prime prime = basis.factors[i].prime;
    over_own[0][i] = Times(own[1][i], over_n[i], prime);
    over_own[1][i] = Times(own[0][i], over_n[i], prime);
    // The inverse of p modulo q is q + (1 - q * q_inverse) / p, and that division is exact.
    const uint32_t multiple_of_p =
        basis.factors[i].one + prime.value - Times(own[1][i], over_other[0][i], prime);
    over_other[1][i] = Canonical(own[1][i] + Times(multiple_of_p, over_own[0][i], prime), prime);
  }

  image.wide.modulus_inverse = static_cast<uint32_t>(InverseOfOdd(key.modulus[0]));
  for (int which = 0; which < 2; ++which) {
    WideHalf& half = image.wide.halves[which];
    StoreHalf(own[which], over_own[which], over_other[which],
              RemaindersOf(basis.a_limbs, basis.a_limbs, primes[which], key.prime_bits[which]),
              size, half);
    std::copy_n(key.prime[1 - which], PrimeLimbs(size), half.other_prime);
    Recode(image.exponent[which], size, half.schedule);
  }
}

}  // namespace gpussl::rsa
