#include "cuda/rsa/key_setup.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "cuda/rsa/basis.h"
#include "cuda/wiped.h"

namespace gpussl::rsa {
namespace {

using Limbs = Wiped<std::array<uint32_t, kMaxPrimeLimbs>>;
// A number times 2^32, fully reduced modulo each prime of a basis.
using Words = Wiped<std::array<uint32_t, size_t{2} * Largest::kResidues>>;

uint32_t Times(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(Reduce(Mad(x, y), prime), prime);
}

uint32_t Minus(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(x + prime.value - y, prime);
}

// Remainder returns the public `dividend` modulo the secret `prime`, which has `prime_bits` bits,
// by long division a bit at a time.
Limbs Remainder(std::span<const uint32_t> dividend, const uint32_t* prime, uint32_t prime_bits) {
  __extension__ using Wide = unsigned __int128;
  using Digits = Wiped<std::array<uint64_t, kMaxPrimeLimbs / 2 + 1>>;
  const auto bit = [&](size_t i) -> uint64_t { return dividend[i / 32] >> i % 32 & 1; };
  const size_t digits = prime_bits / 64 + 1;  // Holds twice the prime.
  Digits divisor;
  Digits rest;
  Digits less;
  std::memcpy(divisor.data(), prime, sizeof(uint32_t) * kMaxPrimeLimbs);

  size_t remaining = 32 * dividend.size() - (prime_bits - 1);
  for (size_t i = 0; i + 1 < prime_bits; ++i) rest[i / 64] |= bit(remaining + i) << i % 64;
  while (remaining-- > 0) {
    uint64_t shifted_in = bit(remaining);
    uint64_t borrow = 0;
    for (size_t i = 0; i < digits; ++i) {
      const uint64_t doubled = rest[i] << 1 | shifted_in;
      shifted_in = rest[i] >> 63;
      const Wide difference = Wide{doubled} - divisor[i] - borrow;
      rest[i] = doubled;
      less[i] = static_cast<uint64_t>(difference);
      borrow = static_cast<uint64_t>(difference >> 64) & 1;
    }
    uint64_t keep = 0 - borrow;
    asm("" : "+r"(keep));  // Hides from the compiler that this is a choice.
    for (size_t i = 0; i < digits; ++i) rest[i] = (rest[i] & keep) | (less[i] & ~keep);
  }
  Limbs result;
  std::memcpy(result.data(), rest.data(), sizeof(uint32_t) * kMaxPrimeLimbs);
  return result;
}

// Arithmetic on Words. The inner loops run over the primes, which are independent of each other.
class Converter {
 public:
  explicit Converter(int size) : factors_(BasisFor(size).factors), limbs_(PrimeLimbs(size)) {}

  [[nodiscard]] Words FromPrimeLimbs(const uint32_t* limbs) const {
    return From(limbs, limbs_, &SetupFactors::from_prime_limbs);
  }
  [[nodiscard]] Words FromModulusLimbs(const uint32_t* limbs) const {
    return From(limbs, 2 * limbs_, &SetupFactors::from_modulus_limbs);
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
  [[nodiscard]] Words From(const uint32_t* limbs, int count, uint32_t SetupFactors::*scale) const {
    Words x;
    for (int limb = 0; limb < count; ++limb) {
      for (size_t i = 0; i < factors_.size(); ++i) {
        x[i] = Absorb(x[i], limbs[limb], factors_[i].prime);
      }
    }
    for (size_t i = 0; i < factors_.size(); ++i) {
      x[i] = Times(x[i], factors_[i].*scale, factors_[i].prime);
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
    return convert.FromPrimeLimbs(
        Remainder(basis.a_squared, key.prime[half], key.prime_bits[half]).data());
  };
  const Words p = convert.FromPrimeLimbs(key.prime[0]);
  const Words q = convert.FromPrimeLimbs(key.prime[1]);
  const Words q_inverse = convert.FromPrimeLimbs(key.q_inverse);
  const Words n = convert.FromModulusLimbs(key.modulus);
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
  return mismatch == 0;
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
