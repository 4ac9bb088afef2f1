#include "cuda/rsa/prime_field.h"

#include <bit>
#include <cstring>

namespace gpussl::rsa {
namespace {

__extension__ using Wide = unsigned __int128;

// R is 2^(64 * digits), which exceeds twice the prime.
class PrimeField {
 public:
  PrimeField(const Digits& prime, uint32_t bits)
      : prime_(prime), bits_(bits), digits_(bits / 64 + 1), negated_inverse_(prime[0]) {
    // An odd number is its own inverse in 3 bits, and each Newton step doubles that.
    for (int step = 0; step < 5; ++step) negated_inverse_ *= 2 - prime[0] * negated_inverse_;
    negated_inverse_ = 0 - negated_inverse_;
  }
  PrimeField(const PrimeField&) = delete;
  PrimeField& operator=(const PrimeField&) = delete;
  ~PrimeField() { Wipe(&negated_inverse_, sizeof(negated_inverse_)); }

  // Remainder divides a bit at a time, which suits numbers not much longer than the prime.
  [[nodiscard]] Digits Remainder(std::span<const uint32_t> number) const {
    const auto bit = [&](size_t i) -> uint64_t { return number[i / 32] >> i % 32 & 1; };
    size_t remaining = 32 * number.size() - (bits_ - 1);
    Digits rest;
    for (size_t i = 0; i + 1 < bits_; ++i) rest[i / 64] |= bit(remaining + i) << i % 64;
    while (remaining-- > 0) Double(rest, bit(remaining));
    return rest;
  }

  // RSquared raises 2 to the power 64 * digits in Montgomery form.
  [[nodiscard]] Digits RSquared() const {
    const size_t exponent = 64 * digits_;
    Digits x;
    x[(bits_ - 1) / 64] = uint64_t{1} << (bits_ - 1) % 64;
    for (size_t power = bits_ - 1; power <= exponent; ++power) Double(x, 0);
    for (int bit = static_cast<int>(std::bit_width(exponent)) - 2; bit >= 0; --bit) {
      x = Times(x, x);
      if ((exponent >> bit & 1) != 0) Double(x, 0);
    }
    return x;
  }

  // Times returns x * y / R. Each round's sum stays below twice the prime, so it fits the digits.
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
  // Double sets x to 2 x + low_bit, reduced.
  void Double(Digits& x, uint64_t low_bit) const {
    for (size_t i = digits_ - 1; i > 0; --i) x[i] = x[i] << 1 | x[i - 1] >> 63;
    x[0] = x[0] << 1 | low_bit;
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
};

}  // namespace

Digits DigitsOf(const uint32_t (&limbs)[kMaxPrimeLimbs]) {
  static_assert(std::endian::native == std::endian::little);
  Digits digits;
  std::memcpy(digits.data(), limbs, sizeof(limbs));
  return digits;
}

Digits SquareModulo(std::span<const uint32_t> number, const Digits& prime, uint32_t prime_bits) {
  const PrimeField field(prime, prime_bits);
  const Digits rest = field.Remainder(number);
  return field.Times(field.Times(rest, rest), field.RSquared());
}

}  // namespace gpussl::rsa
