#include "cuda/rsa/key_setup.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "cuda/base/wiped.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/prime_field.h"

namespace gpussl::rsa {
namespace {

// A number times 2^32, fully reduced modulo each prime of a basis.
using Words = Wiped<std::array<uint32_t, size_t{2} * Largest::kResidues>>;

uint32_t Times(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(Reduce(Mad(x, y), prime), prime);
}

uint32_t Minus(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(x + prime.value - y, prime);
}

class Converter {
 public:
  explicit Converter(int size) : factors_(BasisFor(size).factors), limbs_(PrimeLimbs(size)) {}

  [[nodiscard]] Words FromPrime(const Digits& digits) const {
    return From(std::span(digits).first(limbs_ / 2));
  }
  [[nodiscard]] Words FromModulus(const PrivateKey& key) const {
    std::array<uint64_t, kMaxPrimeLimbs> digits;
    std::memcpy(digits.data(), key.modulus, sizeof(digits));
    return From(std::span(digits).first(limbs_));
  }

  // Inverse uses Fermat's theorem, so it branches on the public primes alone.
  [[nodiscard]] Words Inverse(const Words& x) const {
    Words result = x;  // Every exponent has its top bit in the same place.
    for (int bit = simt::BitWidth(factors_[0].prime.value) - 2; bit >= 0; --bit) {
      for (size_t i = 0; i < factors_.size(); ++i) {
        const Prime prime = factors_[i].prime;
        result[i] = Times(result[i], result[i], prime);
        if (((prime.value - 2) >> bit & 1) != 0) result[i] = Times(result[i], x[i], prime);
      }
    }
    return result;
  }

 private:
  [[nodiscard]] Words From(std::span<const uint64_t> digits) const {
    __extension__ using Wide = unsigned __int128;
    Words x;
    for (size_t i = 0; i < factors_.size(); ++i) {
      Wide sum = 0;
      for (size_t j = 0; j < digits.size(); ++j) {
        sum += Wide{digits[j]} * factors_[i].digit_weights[j];
      }
      for (int limb = 0; limb < 4; ++limb, sum >>= 32) {
        x[i] = Absorb(x[i], static_cast<uint32_t>(sum), factors_[i].prime);
      }
      x[i] = Canonical(x[i], factors_[i].prime);
    }
    return x;
  }

  std::span<const SetupFactors> factors_;
  int limbs_;
};

// One half of a key modulo one prime of the basis, each value times 2^32.
struct HalfWords {
  uint32_t own, own_inverse, other, other_inverse_mod_own, a_squared;
};

void StoreHalf(const HalfWords& half, const SetupFactors& factors, bool base_a, KeyChannel& out) {
  uint32_t Residue::*const word = base_a ? &Residue::a : &Residue::b;
  const Prime prime = factors.prime;
  out.montgomery.*word = Times(base_a ? half.own_inverse : half.own, factors.to_montgomery, prime);
  out.a_squared.*word = Times(half.a_squared, factors.to_residue, prime);
  out.crt_factor.*word = Times(half.other_inverse_mod_own, factors.to_residue, prime);
  out.crt_weight.*word = Times(half.other, factors.to_crt_weight, prime);
  out.check.*word =
      base_a ? Times(half.own_inverse, 1, prime) : Times(half.own, factors.to_residue, prime);
}

// StoreChannels returns whether n = p * q, which holds if it does modulo every prime.
bool StoreChannels(const PrivateKey& key, int size, KeyImage& image) {
  const Basis& basis = BasisFor(size);
  const Converter convert(size);
  const auto a_squared = [&](int half) {
    return convert.FromPrime(
        SquareModulo(basis.a_limbs, DigitsOf(key.prime[half]), key.prime_bits[half]));
  };
  const Words p = convert.FromPrime(DigitsOf(key.prime[0]));
  const Words q = convert.FromPrime(DigitsOf(key.prime[1]));
  const Words q_inverse = convert.FromPrime(DigitsOf(key.q_inverse));
  const Words n = convert.FromModulus(key);
  const Words over_n = convert.Inverse(n);
  const Words a_squared_p = a_squared(0);
  const Words a_squared_q = a_squared(1);

  const size_t residues = basis.factors.size() / 2;
  uint32_t mismatch = 0;
  for (size_t i = 0; i < basis.factors.size(); ++i) {
    const SetupFactors& factors = basis.factors[i];
    const Prime prime = factors.prime;
    mismatch |= Times(p[i], q[i], prime) ^ n[i];
    const uint32_t over_p = Times(q[i], over_n[i], prime);
    const uint32_t over_q = Times(p[i], over_n[i], prime);
    // The inverse of p modulo q is q - (q * q_inverse - 1) / p, and that division is exact.
    const uint32_t multiple_of_p = Minus(Times(q[i], q_inverse[i], prime), factors.one, prime);
    const uint32_t p_inverse = Minus(q[i], Times(multiple_of_p, over_p, prime), prime);

    KeyChannel* const halves = image.channels[i % residues];
    StoreHalf({p[i], over_p, q[i], q_inverse[i], a_squared_p[i]}, factors, i < residues, halves[0]);
    StoreHalf({q[i], over_q, p[i], p_inverse, a_squared_q[i]}, factors, i < residues, halves[1]);
  }
  return simt::Declassify(mismatch == 0);
}

}  // namespace

std::optional<int> PrepareKey(const PrivateKey& key, KeyImage& image) {
  const auto [shorter, longer] = std::minmax(key.prime_bits[0], key.prime_bits[1]);
  if (shorter < 2 || longer > kMaxPrimeBits) return std::nullopt;
  const int size = SizeFor(shorter, longer);

  image = {};
  image.public_exponent = key.public_exponent;
  image.exponent_limbs = (longer + 31) / 32;
  std::copy_n(key.modulus, 2 * PrimeLimbs(size), image.modulus);
  for (int half = 0; half < 2; ++half) {
    uint64_t borrow = 1;
    for (uint32_t limb = 0; limb < image.exponent_limbs; ++limb) {
      const uint64_t difference = key.exponent[half][limb] - borrow;
      image.exponent[half][limb] = static_cast<uint32_t>(difference);
      borrow = difference >> 63;
    }
  }
  if (!StoreChannels(key, size, image)) return std::nullopt;
  return size;
}

}  // namespace gpussl::rsa
