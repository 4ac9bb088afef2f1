#include "cuda/rsa/key_setup.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "cuda/base/wiped.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/prime_field.h"

namespace gpussl::rsa {
namespace {

__extension__ using Wide = unsigned __int128;

// A number times 2^32, fully reduced modulo each prime of a basis.
using Words = Wiped<std::array<uint32_t, std::max(2 * Largest::kResidues, kMaxSlots)>>;

uint32_t Minus(uint32_t x, uint32_t y, Prime prime) {
  return Canonical(x + prime.value - y, prime);
}

// Inverse uses Fermat's theorem, so it branches on the public primes alone.
Words Inverse(const Words& x, const auto& factors) {
  Words result = x;  // Every exponent has its top bit in the same place.
  for (int bit = simt::BitWidth(factors[0].prime.value) - 2; bit >= 0; --bit) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const Prime prime = factors[i].prime;
      result[i] = Times(result[i], result[i], prime);
      if (((prime.value - 2) >> bit & 1) != 0) result[i] = Times(result[i], x[i], prime);
    }
  }
  return result;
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

 private:
  [[nodiscard]] Words From(std::span<const uint64_t> digits) const {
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
  uint32_t own, own_inverse, other, other_inverse_mod_own;
};

std::array<HalfWords, 2> HalvesOf(uint32_t p, uint32_t q, uint32_t over_n, uint32_t q_inverse,
                                  const auto& factors) {
  const Prime prime = factors.prime;
  const uint32_t over_p = Times(q, over_n, prime);
  // The inverse of p modulo q is q - (q * q_inverse - 1) / p, and that division is exact.
  const uint32_t multiple_of_p = Minus(Times(q, q_inverse, prime), factors.one, prime);
  const uint32_t p_inverse = Minus(q, Times(multiple_of_p, over_p, prime), prime);
  return {{{p, over_p, q, q_inverse}, {q, Times(p, over_n, prime), p, p_inverse}}};
}

void StoreHalf(const HalfWords& half, uint32_t a_squared, const SetupFactors& factors, bool base_a,
               KeyConstants& out) {
  uint32_t Residue::*const word = base_a ? &Residue::a : &Residue::b;
  const Prime prime = factors.prime;
  out.montgomery.*word = Times(base_a ? half.own_inverse : half.own, factors.to_montgomery, prime);
  out.a_squared.*word = Times(a_squared, factors.to_residue, prime);
  out.crt_factor.*word = Times(half.other_inverse_mod_own, factors.to_residue, prime);
  out.crt_weight.*word = Times(half.other, factors.to_crt_weight, prime);
  out.check.*word =
      base_a ? Times(half.own_inverse, 1, prime) : Times(half.own, factors.to_residue, prime);
}

// StoreResidues returns whether n = p * q, which holds if it does modulo every prime.
bool StoreResidues(const PrivateKey& key, const Remainders (&remainders)[2], int size,
                   KeyImage& image) {
  const Basis& basis = BasisFor(size);
  const Converter convert(size);
  const Words p = convert.FromPrime(DigitsOf(key.prime[0]));
  const Words q = convert.FromPrime(DigitsOf(key.prime[1]));
  const Words q_inverse = convert.FromPrime(DigitsOf(key.q_inverse));
  const Words n = convert.FromModulus(key);
  const Words over_n = Inverse(n, basis.factors);
  const Words a_squared_p = convert.FromPrime(remainders[0].a_squared);
  const Words a_squared_q = convert.FromPrime(remainders[1].a_squared);

  const size_t residues = basis.factors.size() / 2;
  uint32_t mismatch = 0;
  for (size_t i = 0; i < basis.factors.size(); ++i) {
    const SetupFactors& factors = basis.factors[i];
    mismatch |= Times(p[i], q[i], factors.prime) ^ n[i];
    const std::array halves = HalvesOf(p[i], q[i], over_n[i], q_inverse[i], factors);
    KeyConstants* const out = image.by_residue[i % residues];
    StoreHalf(halves[0], a_squared_p[i], factors, i < residues, out[0]);
    StoreHalf(halves[1], a_squared_q[i], factors, i < residues, out[1]);
  }
  return simt::Declassify(mismatch == 0);
}

// A number / 2^(32 PrimeLimbs) modulo the square of each prime of the latency plan's base. It is at
// most that square plus one.
using SquareWords = Wiped<std::array<uint64_t, kMaxSlots>>;

SquareWords ModuloSquares(const Digits& digits, int size) {
  const std::vector<LatencyFactors>& factors = BasisFor(size).latency_factors;
  SquareWords x;
  for (const uint64_t digit : std::span(digits).first(PrimeLimbs(size) / 2)) {
    for (size_t j = 0; j < factors.size(); ++j) {
      const Wide sum = Wide{x[j]} + digit;
      const uint64_t quotient =
          static_cast<uint64_t>(sum) * (0 - factors[j].inverse * factors[j].inverse);
      const uint32_t m = factors[j].prime.value;
      x[j] = static_cast<uint64_t>((sum + Wide{quotient} * Mad(m, m)) >> 64);
    }
  }
  return x;
}

// FormOf takes a word of SquareWords, and returns the number times 2^32 modulo the prime.
uint32_t FormOf(uint64_t x, const LatencyFactors& factors) {
  return Times(Reduce(x, factors.prime), factors.to_form, factors.prime);
}

// StoreLatencyWords finds chain_matrix.h's k_j and c_j. (M mod p) + k_j * p is m_j * c_j, so modulo
// m_j^2 it still is a multiple of m_j, and the quotient is c_j modulo m_j.
void StoreLatencyWords(const PrivateKey& key, const Remainders (&remainders)[2], int size,
                       KeyImage& image) {
  const std::vector<LatencyFactors>& all = BasisFor(size).latency_factors;
  const SquareWords own[] = {ModuloSquares(DigitsOf(key.prime[0]), size),
                             ModuloSquares(DigitsOf(key.prime[1]), size)};
  const SquareWords rest[] = {ModuloSquares(remainders[0].m, size),
                              ModuloSquares(remainders[1].m, size)};
  const SquareWords q_inverse = ModuloSquares(DigitsOf(key.q_inverse), size);
  Words n;
  for (size_t j = 0; j < all.size(); ++j) {
    n[j] = Times(FormOf(own[0][j], all[j]), FormOf(own[1][j], all[j]), all[j].prime);
  }
  const Words over_n = Inverse(n, all);

  for (size_t j = 0; j < all.size(); ++j) {
    const LatencyFactors& factors = all[j];
    const Prime prime = factors.prime;
    const std::array halves = HalvesOf(FormOf(own[0][j], factors), FormOf(own[1][j], factors),
                                       over_n[j], FormOf(q_inverse[j], factors), factors);
    for (int half = 0; half < 2; ++half) {
      const uint32_t over_own = halves[half].own_inverse;
      const uint32_t k =
          Minus(0, Times(Times(FormOf(rest[half][j], factors), over_own, prime), 1, prime), prime);
      const uint64_t c = (rest[half][j] + k * own[half][j]) * factors.inverse;
      LatencyHalf& out = image.latency[half];
      const int slot = factors.slot;
      out.quotients[slot / 4].word[slot % 4] = k;
      out.own[slot] = Times(halves[half].own, factors.to_own, prime);
      out.diagonal[slot] = Times(FormOf(c, factors), factors.to_diagonal, prime);
      out.crt_factor[slot] =
          Times(halves[half].other_inverse_mod_own, factors.to_crt_factor, prime);
      out.over_own[slot] = over_own;
    }
  }
}

// Quotient divides a number below kDivisor * 2^32. It multiplies, since a division's time can
// depend on its operands. Rounding the reciprocal up adds x / 2^kShift < 1 / kDivisor, which
// changes nothing.
template <uint32_t kDivisor>
uint32_t Quotient(uint64_t x) {
  constexpr int kShift = 63 + std::bit_width(kDivisor);
  static_assert(2 * std::bit_width(kDivisor) + 32 <= kShift);
  constexpr auto kReciprocal = static_cast<uint64_t>((Wide{1} << kShift) / kDivisor + 1);
  return static_cast<uint32_t>(Wide{x} * kReciprocal >> kShift);
}

void StoreTernaryDigits(const uint32_t* exponent, int limbs, uint32_t* packed) {
  constexpr int kPerWord = DigitsPerWord(3);
  constexpr uint32_t kPower = 43'046'721;  // 3^kPerWord.
  Wiped<std::array<uint32_t, kMaxPrimeLimbs>> rest;
  std::copy_n(exponent, limbs, rest.begin());
  for (int word = 0; word * kPerWord < DigitsIn(32 * limbs, 3); ++word) {
    uint64_t carried = 0;
    for (int limb = limbs - 1; limb >= 0; --limb) {
      carried = carried << 32 | rest[limb];
      rest[limb] = Quotient<kPower>(carried);
      carried -= Mad(rest[limb], kPower);
    }
    for (int digit = 0; digit < kPerWord; ++digit) {
      const uint32_t third = Quotient<3>(carried);
      packed[word] |= static_cast<uint32_t>(carried - Mad(third, 3)) << 2 * digit;
      carried = third;
    }
  }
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
    uint32_t* const digits = image.latency[half].digits;
    if (kLatencyParameters[size].radix == 3) {
      StoreTernaryDigits(image.exponent[half], static_cast<int>(image.exponent_limbs), digits);
    } else {
      std::ranges::copy(image.exponent[half], digits);
    }
  }

  const Basis& basis = BasisFor(size);
  const auto remainders_of = [&](int half) {
    return RemaindersOf(basis.a_limbs, basis.m_limbs, DigitsOf(key.prime[half]),
                        key.prime_bits[half]);
  };
  const Remainders remainders[] = {remainders_of(0), remainders_of(1)};
  if (!StoreResidues(key, remainders, size, image)) return std::nullopt;
  StoreLatencyWords(key, remainders, size, image);
  return size;
}

}  // namespace gpussl::rsa
