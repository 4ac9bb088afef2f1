#include "cuda/rsa/prime_field.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/rsa/residue.h"

namespace gpussl::rsa {
namespace {

__extension__ using Wide = unsigned __int128;

// R is 2^(64 * digits), which exceeds twice the prime.
class PrimeField {
 public:
  PrimeField(const Digits& prime, uint32_t bits)
      : prime_(prime),
        bits_(bits),
        digits_(bits / 64 + 1),
        negated_inverse_(0 - InverseOfOdd(prime[0])),
        r_squared_(RSquared()) {}
  PrimeField(const PrimeField&) = delete;
  PrimeField& operator=(const PrimeField&) = delete;
  ~PrimeField() { Wipe(&negated_inverse_, sizeof(negated_inverse_)); }

  // MontgomeryForm returns `number` times R, by Horner's rule in base R.
  [[nodiscard]] Digits MontgomeryForm(std::span<const uint32_t> number) const {
    const size_t limbs = 2 * digits_;
    Digits sum;
    for (size_t piece = (number.size() + limbs - 1) / limbs; piece-- > 0;) {
      const std::span<const uint32_t> rest = number.subspan(piece * limbs);
      Digits next;
      std::memcpy(next.data(), rest.data(), std::min(rest.size(), limbs) * sizeof(uint32_t));
      sum = Times(sum, r_squared_);
      Add(sum, Times(next, r_squared_));
    }
    return sum;
  }

  // Times returns x * y / R, for y below the prime. Each round's sum stays below twice the prime,
  // so it fits the digits.
  [[nodiscard]] Digits Times(const Digits& x, const Digits& y) const {
    Digits sum;
    for (size_t i = 0; i < digits_; ++i) {
      Wide product = Wide{x[i]} * y[0] + sum[0];
      const uint64_t quotient = static_cast<uint64_t>(product) * negated_inverse_;
      Wide reduced = Wide{quotient} * prime_[0] + static_cast<uint64_t>(product);
      for (size_t j = 1; j < digits_; ++j) {
        product = Wide{x[i]} * y[j] + sum[j] + (product >> 64);
        reduced = Wide{quotient} * prime_[j] + static_cast<uint64_t>(product) + (reduced >> 64);
        sum[j - 1] = static_cast<uint64_t>(reduced);
      }
      sum[digits_ - 1] = static_cast<uint64_t>((product >> 64) + (reduced >> 64));
    }
    SubtractIfPossible(sum);
    return sum;
  }

 private:
  // RSquared raises 2 to the power 64 * digits in Montgomery form.
  [[nodiscard]] Digits RSquared() const {
    const size_t exponent = 64 * digits_;
    Digits x;
    x[(bits_ - 1) / 64] = uint64_t{1} << (bits_ - 1) % 64;
    for (size_t power = bits_ - 1; power <= exponent; ++power) Add(x, x);
    for (int bit = static_cast<int>(std::bit_width(exponent)) - 2; bit >= 0; --bit) {
      x = Times(x, x);
      if ((exponent >> bit & 1) != 0) Add(x, x);
    }
    return x;
  }

  void Add(Digits& x, const Digits& y) const {
    Wide sum = 0;
    for (size_t i = 0; i < digits_; ++i) {
      sum = (sum >> 64) + x[i] + y[i];
      x[i] = static_cast<uint64_t>(sum);
    }
    SubtractIfPossible(x);
  }

  void SubtractIfPossible(Digits& x) const {
    Digits less;
    uint64_t borrow = 0;
    for (size_t i = 0; i < digits_; ++i) {
      const Wide difference = Wide{x[i]} - prime_[i] - borrow;
      less[i] = static_cast<uint64_t>(difference);
      borrow = static_cast<uint64_t>(difference >> 64) & 1;
    }
    uint64_t keep = 0 - borrow;
    asm("" : "+r"(keep));  // Hides from the compiler that this is a choice.
    for (size_t i = 0; i < digits_; ++i) x[i] = (x[i] & keep) | (less[i] & ~keep);
  }

  const Digits& prime_;
  const size_t bits_;
  const size_t digits_;
  uint64_t negated_inverse_;
  const Digits r_squared_;
};

}  // namespace

Digits DigitsOf(const uint32_t (&limbs)[kMaxPrimeLimbs]) {
  static_assert(std::endian::native == std::endian::little);
  Digits digits;
  std::memcpy(digits.data(), limbs, sizeof(limbs));
  return digits;
}

Remainders RemaindersOf(std::span<const uint32_t> a, std::span<const uint32_t> m,
                        const Digits& prime, uint32_t prime_bits) {
  const PrimeField field(prime, prime_bits);
  Digits one;
  one[0] = 1;
  const Digits a_form = field.MontgomeryForm(a);
  return {field.Times(field.Times(one, a_form), a_form), field.Times(one, field.MontgomeryForm(m))};
}

}  // namespace gpussl::rsa
