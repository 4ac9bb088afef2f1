#include "cuda/rsa/basis.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>

namespace gpussl::rsa {
namespace {

using Primes = std::span<const uint32_t>;

// Field does public arithmetic modulo one prime.
class Field {
 public:
  explicit Field(uint32_t prime) : prime_(prime) {}

  [[nodiscard]] uint32_t Times(uint64_t x, uint64_t y) const {
    return static_cast<uint32_t>(x * y % prime_);
  }
  [[nodiscard]] uint32_t Power(uint32_t base, uint32_t exponent) const {
    uint32_t result = 1;
    for (; exponent != 0; exponent >>= 1, base = Times(base, base)) {
      if ((exponent & 1) != 0) result = Times(result, base);
    }
    return result;
  }
  [[nodiscard]] uint32_t Inverse(uint32_t x) const { return Power(x, prime_ - 2); }
  // Words returns 2^(32 count).
  [[nodiscard]] uint32_t Words(int count) const { return Power(2, 32 * count); }
  // Product multiplies all of `primes` but this field's own.
  [[nodiscard]] uint32_t Product(Primes primes) const {
    uint32_t result = 1;
    for (const uint32_t prime : primes) {
      if (prime != prime_) result = Times(result, prime);
    }
    return result;
  }
  [[nodiscard]] Prime prime() const {
    uint32_t inverse = prime_;  // Right in 3 bits; each Newton step doubles that.
    for (int step = 0; step < 4; ++step) inverse *= 2 - prime_ * inverse;
    return {prime_, 0U - inverse};
  }

 private:
  uint32_t prime_;
};

bool IsOddPrime(uint32_t odd) {
  for (uint32_t divisor = 3; divisor * divisor <= odd; divisor += 2) {
    if (odd % divisor == 0) return false;
  }
  return true;
}

// ChoosePrimes deals the largest primes below 2^bits to the bases in turn, and returns base A
// followed by base B.
std::vector<uint32_t> ChoosePrimes(const Tuning& tuning) {
  std::vector<uint32_t> primes(2 * static_cast<size_t>(tuning.residues));
  uint32_t candidate = (1U << tuning.bits) - 1;
  for (size_t found = 0; found < primes.size(); candidate -= 2) {
    if (!IsOddPrime(candidate)) continue;
    primes[found % 2 * tuning.residues + found / 2] = candidate;
    ++found;
  }
  return primes;
}

// MultiplyLimbs multiplies `limbs` by all of `primes` but `except`, dropping what overflows.
void MultiplyLimbs(std::span<uint32_t> limbs, Primes primes, uint32_t except = 0) {
  for (const uint32_t prime : primes) {
    if (prime == except) continue;
    uint64_t carry = 0;
    for (uint32_t& limb : limbs) {
      carry = Mad(limb, prime, carry >> 32);
      limb = static_cast<uint32_t>(carry);
    }
  }
}

// ForEachEntry visits the matrix of (product of `sources`) / source * 2^(32 scale_words), modulo
// each target.
void ForEachEntry(Primes sources, Primes targets, int scale_words, const auto& visit) {
  for (size_t t = 0; t < targets.size(); ++t) {
    const Field field(targets[t]);
    const uint32_t whole = field.Times(field.Product(sources), field.Words(scale_words));
    for (size_t s = 0; s < sources.size(); ++s) {
      visit(s, t, field, field.Times(whole, field.Inverse(sources[s])));
    }
  }
}

// A source word enters as two half-words, so each entry stands twice, the second time multiplied by
// 2^16.
void FillExtension(Primes sources, Primes targets, int scale_words, Tables::Extension& extension) {
  ForEachEntry(sources, targets, scale_words, [&](size_t s, size_t t, Field field, uint32_t entry) {
    for (size_t half = 0; half < 2; ++half) {
      const uint32_t scaled = field.Times(entry, 1U << 16 * half);
      for (size_t byte = 0; byte < 4; ++byte) {
        simt::LeftFragment& fragment = extension[byte / 2][s / 16][kNumbers * t + s % 8 / 2];
        fragment.word[s % 16 / 8 * 2 + byte % 2] |= (scaled >> 8 * byte & 0xff)
                                                    << 8 * (s % 2 * 2 + half);
      }
    }
  });
}

// Here a source word enters as four bytes, so each entry stands four times. A target's four bytes
// are the columns that one thread receives from two neighbouring tiles.
void FillWideExtension(Primes sources, Primes targets, int scale_words, simt::RightTile* tiles) {
  ForEachEntry(sources, targets, scale_words, [&](size_t s, size_t t, Field field, uint32_t entry) {
    for (size_t part = 0; part < 4; ++part) {
      const uint32_t scaled = field.Times(entry, 1U << 8 * part);
      for (size_t byte = 0; byte < 4; ++byte) {
        simt::RightTile& tile = tiles[s / 8 * (targets.size() / 2) + t / 4 * 2 + byte / 2];
        tile.word[s / 4 % 2][t % 4 * 2 + byte % 2][s % 4] |= (scaled >> 8 * byte & 0xff)
                                                             << 8 * part;
      }
    }
  });
}

void FillWeights(Primes primes, Tables& tables) {
  for (size_t row = 0; row < primes.size(); ++row) {
    tables.weights[row][0] = 1;
    MultiplyLimbs(tables.weights[row], primes, primes[row]);
  }
  std::ranges::fill(tables.weights[primes.size()], ~0U);
  MultiplyLimbs(tables.weights[primes.size()], primes);
}

SetupFactors CommonFactors(const Field& field) {
  SetupFactors factors = {};
  factors.prime = field.prime();
  for (int i = 0; i < kMaxPrimeLimbs; ++i) factors.digit_weights[i] = field.Words(2 * i + 5);
  factors.one = field.Words(1);
  return factors;
}

void FillChannel(int size, Primes base_a, Primes base_b, size_t i, Basis& basis) {
  const Field a(base_a[i]);
  SetupFactors& in_a = basis.factors[i] = CommonFactors(a);
  in_a.to_residue = in_a.one;
  in_a.to_montgomery = base_a[i] - a.Inverse(a.Product(base_a));
  in_a.to_crt_weight = a.Inverse(a.Times(a.Product(base_a), a.Product(base_b)));

  const Field b(base_b[i]);
  SetupFactors& in_b = basis.factors[base_a.size() + i] = CommonFactors(b);
  in_b.to_residue = b.Inverse(b.Product(base_b));
  in_b.to_crt_weight = b.Times(b.Inverse(b.Product(base_a)), in_b.one);
  in_b.to_montgomery = b.Times(in_b.to_crt_weight, in_b.to_residue);

  basis.tables->channels[i] = {
      .a = in_a.prime,
      .b = in_b.prime,
      .product_scale = b.Times(b.Times(in_b.to_crt_weight, in_b.one), b.Product(base_b)),
      .minus_b = base_a[i] - a.Times(a.Product(base_b), a.Words(2)),
      .unit = {in_a.to_residue, in_b.to_residue},
      .prime_scale = {a.Words(PrimeLimbs(size) + 2),
                      b.Times(b.Words(PrimeLimbs(size) + 1), in_b.to_residue)},
      .modulus_scale = {a.Words(2 * PrimeLimbs(size) + 2),
                        b.Times(b.Words(2 * PrimeLimbs(size) + 1), in_b.to_residue)},
  };
}

Basis MakeBasis(int size) {
  const std::vector<uint32_t> primes = ChoosePrimes(kTunings[size]);
  const Primes base_a = Primes(primes).first(primes.size() / 2);
  const Primes base_b = Primes(primes).last(primes.size() / 2);

  Basis basis = {.factors = std::vector<SetupFactors>(primes.size()),
                 .a_limbs = std::vector<uint32_t>(primes.size()),
                 .tables = std::make_unique<Tables>()};
  for (size_t i = 0; i < base_a.size(); ++i) FillChannel(size, base_a, base_b, i, basis);
  FillExtension(base_a, base_b, 1, basis.tables->to_b);
  FillExtension(base_b, base_a, 2, basis.tables->to_a);
  FillWeights(primes, *basis.tables);

  basis.a_limbs[0] = 1;
  MultiplyLimbs(basis.a_limbs, base_a);
  while (basis.a_limbs.back() == 0) basis.a_limbs.pop_back();
  return basis;
}

}  // namespace

const Basis& BasisFor(int size) {
  static std::array<std::once_flag, kSizes> once;
  static std::array<const Basis*, kSizes> bases;  // Never freed: threads may use them during exit.
  std::call_once(once.at(size), [size] { bases[size] = new Basis(MakeBasis(size)); });
  return *bases[size];
}

std::vector<simt::RightTile> WideMatrices(int size) {
  const std::vector<uint32_t> primes = ChoosePrimes(kTunings[size]);
  const size_t residues = primes.size() / 2;
  const Primes base_a = Primes(primes).first(residues);
  const Primes base_b = Primes(primes).last(residues);
  std::vector<simt::RightTile> tiles(2 * (residues / 8) * (residues / 2));
  FillWideExtension(base_a, base_b, 1, tiles.data());
  FillWideExtension(base_b, base_a, 2, tiles.data() + tiles.size() / 2);
  return tiles;
}

}  // namespace gpussl::rsa
