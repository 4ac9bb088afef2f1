#include "cuda/rsa/wide_basis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "cuda/rsa/word_field.h"

namespace gpussl::rsa {
namespace {

constexpr uint32_t kHalf = 1 << 16;
constexpr uint64_t kWord = uint64_t{1} << 32;

struct Bases {
  // UnitInA returns -1 / B.
  [[nodiscard]] uint32_t UnitInA(const WordField& field) const {
    return field.prime().value - field.Inverse(field.Product(b));
  }
  // UnitInB returns s.
  [[nodiscard]] uint32_t UnitInB(const WordField& field) const {
    return field.Times(field.Words(1), field.Inverse(field.Product(a)));
  }
  // OverDigit returns 1 / (s * B / b_j).
  [[nodiscard]] uint32_t OverDigit(const WordField& field) const {
    return field.Inverse(field.Times(UnitInB(field), field.Product(b)));
  }

  std::vector<uint32_t> a, b;
};

Bases ChooseBases(const WideParameters& parameters) {
  Bases bases;
  for (uint32_t k = kHalf / parameters.a_per_word; std::ssize(bases.a) < parameters.residues - 1;
       --k) {
    if (IsPrime(k * kHalf - 1)) bases.a.push_back(k * kHalf - 1);
  }
  const auto least = static_cast<uint32_t>((kWord - kHalf) / parameters.b_per_word + 1);
  for (uint32_t odd = least | 1; std::ssize(bases.b) < parameters.residues; odd += 2) {
    if (IsPrime(odd)) bases.b.push_back(odd);
  }
  return bases;
}

void Require(bool holds) {
  if (!holds) throw std::logic_error("the wide plan's primes do not keep its bounds");
}

double BitsOf(Primes primes) {
  double bits = 0;
  for (const uint32_t prime : primes) bits += std::log2(prime);
  return bits;
}

// CheckBounds follows the header of wide_step.h.
void CheckBounds(const Bases& bases, int size) {
  const uint64_t sum = kBytesOfWord * bases.b.size();
  for (const uint64_t a : bases.a) {
    const uint64_t word = a + sum * ((a + 1) / kHalf) + 2 * kHalf;
    Require(a < kWord / 4 && a + word * word / kWord < kWord / 2);
  }
  for (const uint64_t b : bases.b) {
    const uint64_t radix = kWord % b;
    Require(radix > kHalf / 2 && radix < kHalf && b + kWord / 4 + sum * b / radix < kWord / 2);
  }
  const int prime_bits = 32 * PrimeLimbs(size);
  Require(BitsOf(bases.a) > prime_bits + kWideFactorBits + 1);
  Require(BitsOf(bases.b) > prime_bits + kWideSpreadBits + 2);
  const double number_over_b = std::exp2(prime_bits + kWideSpreadBits - BitsOf(bases.b));
  Require(2 * number_over_b < 1 - static_cast<double>(sum) / kHalf);
}

// FillBase makes what a prime of either base has. `word` says which base it is of.
WideFactors FillBase(const WordField& field, uint32_t unit, int size, uint32_t Residue::*word,
                     WideResidue& constants) {
  const int limbs = PrimeLimbs(size);
  constants.unit.*word = unit;
  constants.prime_scale.*word = field.Times(unit, field.Words(limbs + 1));
  constants.modulus_scale.*word = field.Times(unit, field.Words(2 * limbs + 1));
  return {.prime = field.prime(),
          .one = field.Words(1),
          .to_form = field.Words(limbs + 2),
          .to_word = unit,
          .to_factor = field.Times(unit, 1 << kWideFactorBits)};
}

void FillBaseA(const Bases& bases, int size, WideBasis& basis) {
  constexpr Prime kNone = {1, ~0U};
  basis.tables.by_residue[0].a = kNone;
  basis.factors.push_back({.prime = kNone});
  for (size_t i = 0; i < bases.a.size(); ++i) {
    const WordField a(bases.a[i]);
    WideResidue& constants = basis.tables.by_residue[1 + i];
    constants.a = a.prime();
    basis.factors.push_back(FillBase(a, bases.UnitInA(a), size, &Residue::a, constants));
    const uint32_t rest = a.Times(a.Power(a.Product(bases.b), 2), a.Inverse(a.Product(bases.a)));
    for (uint32_t k = 0; k < 4; ++k) {
      constants.to_terms[k] = bases.a[i] - a.Times(rest, a.Power(2, 32 + 8 * k));
    }
  }
}

void FillBaseB(const Bases& bases, int size, WideBasis& basis) {
  WideTables& tables = basis.tables;
  for (size_t j = 0; j < bases.b.size(); ++j) {
    const WordField b(bases.b[j]);
    WideResidue& constants = tables.by_residue[j];
    constants.b = b.prime();
    basis.factors.push_back(FillBase(b, bases.UnitInB(b), size, &Residue::b, constants));
    constants.radix = b.Words(1);
    constants.over_radix = static_cast<uint32_t>((uint64_t{1} << 47) / constants.radix + 1);
    constants.to_digit = b.Times(bases.OverDigit(b), b.Words(1));
    constants.fraction = static_cast<uint32_t>((uint64_t{1} << 56) / bases.b[j]);
    const std::vector<uint32_t> inverses =
        b.Cofactors(bases.a, b.Times(b.Words(3), b.Inverse(b.Product(bases.a))));
    for (size_t i = 0; i < inverses.size(); ++i) tables.to_b[1 + i][j] = inverses[i];
    if (j == 0) basis.to_over_own = b.Times(b.Words(2), b.Inverse(bases.UnitInB(b)));
  }
}

void FillToA(const Bases& bases, WideTables& tables) {
  const auto residues = static_cast<int>(bases.b.size());
  std::vector<simt::Quad> terms;  // Each f.
  for (const uint32_t prime : bases.b) {
    const WordField b(prime);
    const uint32_t f = bases.OverDigit(b);
    terms.push_back({{f, b.Times(f, 1 << 8), b.Times(f, 1 << 16), b.Times(f, 1 << 24)}});
  }
  const auto fill_target = [&](int target, const auto& entry) {
    for (int source = 0; source < residues; ++source) {
      simt::Quad entries = terms[source];
      for (uint32_t& word : entries.word) word = entry(source, word);
      const simt::Quad bytes = simt::TransposeBytes(entries);
      for (int byte = 0; byte < 4; ++byte) {
        TileWord(tables.to_a, residues / 4, source, target, byte) = bytes.word[byte];
      }
    }
  };
  fill_target(0, [&](int source, uint64_t f) {
    const uint64_t fraction = (f * kHalf + bases.b[source] - 1) / bases.b[source];
    Require(fraction < kHalf);
    return static_cast<uint32_t>(fraction * kHalf);
  });
  for (int i = 0; i < residues - 1; ++i) {
    const WordField a(bases.a[i]);
    // Each -2^16 / b_j, since an entry stands for itself over 2^16.
    const std::vector<uint32_t> scales = a.Cofactors(bases.b, a.Times(bases.UnitInA(a), kHalf));
    fill_target(1 + i, [&](int source, uint32_t f) { return a.Times(f, scales[source]); });
  }
}

void FillWeights(Primes b, WideTables& tables) {
  constexpr uint32_t kScale = 1 << (32 - kWideFactorBits);
  for (size_t j = 0; j < b.size(); ++j) {
    tables.weights[j][0] = kScale;
    MultiplyLimbs(tables.weights[j], b, b[j]);
  }
  std::ranges::fill(tables.weights[b.size()], ~0U);
  tables.weights[b.size()][0] = 0 - kScale;
  MultiplyLimbs(tables.weights[b.size()], b);
}

std::unique_ptr<WideBasis> MakeBasis(int size) {
  const Bases bases = ChooseBases(kWideParameters[size]);
  CheckBounds(bases, size);
  auto basis = std::make_unique<WideBasis>();
  basis->a_limbs = LimbsOfProduct(bases.a);
  FillBaseA(bases, size, *basis);
  FillBaseB(bases, size, *basis);
  FillToA(bases, basis->tables);
  FillWeights(bases.b, basis->tables);
  return basis;
}

}  // namespace

const WideBasis& WideBasisFor(int size) {
  static std::array<std::once_flag, kSizes> once;
  static std::array<const WideBasis*, kSizes> bases;  // Never freed: exit leaves threads running.
  std::call_once(once.at(size), [size] { bases[size] = MakeBasis(size).release(); });
  return *bases[size];
}

}  // namespace gpussl::rsa
