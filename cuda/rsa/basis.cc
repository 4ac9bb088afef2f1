#include "cuda/rsa/basis.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>

#include "cuda/rsa/latency_basis.h"
#include "cuda/rsa/word_field.h"

namespace gpussl::rsa {
namespace {

// ChoosePrimes deals the largest primes below 2^kBaseBits to the bases in turn, and returns base A
// followed by base B.
std::vector<uint32_t> ChoosePrimes(const Parameters& parameters) {
  const std::vector<uint32_t> all = LargestPrimes(kBaseBits, 2 * parameters.residues, 1, 2);
  std::vector<uint32_t> primes(all.size());
  for (size_t i = 0; i < all.size(); ++i) primes[i % 2 * parameters.residues + i / 2] = all[i];
  return primes;
}

// ForEachEntry visits the matrix of (product of `sources`) / source * 2^(32 scale_words), modulo
// each target.
void ForEachEntry(Primes sources, Primes targets, int scale_words, const auto& visit) {
  for (size_t t = 0; t < targets.size(); ++t) {
    const WordField field(targets[t]);
    const std::vector<uint32_t> entries = field.Cofactors(sources, field.Words(scale_words));
    for (size_t s = 0; s < sources.size(); ++s) visit(s, t, field, entries[s]);
  }
}

// Each half of a source word enters as two bytes, so each entry stands twice, the second time
// multiplied by 2^8.
void FillExtension(Primes sources, Primes targets, int scale_words, Tables::Extension& extension) {
  ForEachEntry(
      sources, targets, scale_words, [&](size_t s, size_t t, WordField field, uint32_t entry) {
        for (size_t place = 0; place < 2; ++place) {
          const uint32_t scaled = field.Times(entry, 1U << 8 * place);
          for (size_t byte = 0; byte < 4; ++byte) {
            simt::LeftFragment& fragment = extension[byte / 2][s / 16][kNumbers * t + s % 8 / 2];
            fragment.word[s % 16 / 8 * 2 + byte % 2] |= (scaled >> 8 * byte & 0xff)
                                                        << 8 * (s % 2 * 2 + place);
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

SetupFactors CommonFactors(const WordField& field) {
  SetupFactors factors = {};
  factors.prime = field.prime();
  for (int i = 0; i < kMaxPrimeLimbs; ++i) factors.digit_weights[i] = field.Words(2 * i + 5);
  factors.one = field.Words(1);
  return factors;
}

void FillResidue(int size, Primes base_a, Primes base_b, size_t i, Basis& basis) {
  const WordField a(base_a[i]);
  SetupFactors& in_a = basis.factors[i] = CommonFactors(a);
  in_a.to_residue = in_a.one;
  in_a.to_montgomery = base_a[i] - a.Inverse(a.Product(base_a));
  in_a.to_crt_weight = a.Inverse(a.Times(a.Product(base_a), a.Product(base_b)));

  const WordField b(base_b[i]);
  SetupFactors& in_b = basis.factors[base_a.size() + i] = CommonFactors(b);
  in_b.to_residue = b.Inverse(b.Product(base_b));
  in_b.to_crt_weight = b.Times(b.Inverse(b.Product(base_a)), in_b.one);
  in_b.to_montgomery = b.Times(in_b.to_crt_weight, in_b.to_residue);

  basis.tables->by_residue[i] = {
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
  const std::vector<uint32_t> primes = ChoosePrimes(kParameters[size]);
  const Primes base_a = Primes(primes).first(primes.size() / 2);
  const Primes base_b = Primes(primes).last(primes.size() / 2);

  Basis basis = {.factors = std::vector<SetupFactors>(primes.size()),
                 .a_limbs = LimbsOfProduct(base_a),
                 .tables = std::make_unique<Tables>()};
  for (size_t i = 0; i < base_a.size(); ++i) FillResidue(size, base_a, base_b, i, basis);
  FillExtension(base_a, base_b, 1, basis.tables->to_b);
  FillExtension(base_b, base_a, 2, basis.tables->to_a);
  FillWeights(primes, *basis.tables);

  FillLatencyBasis(size, basis);
  return basis;
}

}  // namespace

const Basis& BasisFor(int size) {
  static std::array<std::once_flag, kSizes> once;
  static std::array<const Basis*, kSizes> bases;  // Never freed: threads may use them during exit.
  std::call_once(once.at(size), [size] { bases[size] = new Basis(MakeBasis(size)); });
  return *bases[size];
}

}  // namespace gpussl::rsa
