#include "cuda/rsa/wide_basis.h"

namespace gpussl::rsa {
namespace {

struct Bases {
  Primes whole_a, whole_b;  // Of multiplier.h.
  Primes a, b;              // Of the wide plan.

  // Scale returns s.
  [[nodiscard]] uint32_t Scale(const WordField& field) const {
    return field.Times(field.Words(1), field.Inverse(field.Product(a)));
  }
  // OverDigit returns 1 / (s * B / b_j).
  [[nodiscard]] uint32_t OverDigit(const WordField& field) const {
    return field.Inverse(field.Times(Scale(field), field.Product(b)));
  }
};

// KeyConstants::montgomery.a is -1 / (p * whole A / a_i), and Residue::b is x / (whole B / b_i).
void FillResidue(const Bases& bases, size_t i, WideTables& tables) {
  const WordField a(bases.a[i]);
  const WordField b(bases.b[i]);
  tables.by_residue[i] = {.a = a.prime(),
                          .minus_b = bases.a[i] - a.Times(a.Product(bases.b), a.Words(1)),
                          .b = b.prime()};
  WideFactors& factors = tables.factors[i];
  const uint32_t other_primes = a.Product(bases.whole_a.subspan(bases.a.size()));
  for (uint32_t k = 0; k < 4; ++k)
    factors.to_terms[k] = a.Times(other_primes, a.Power(2, 64 + 8 * k));
  factors.to_word = b.Times(b.Times(b.Product(bases.whole_b), bases.Scale(b)), b.Words(1));
  factors.to_digit = b.Times(bases.OverDigit(b), b.Words(1));
}

// KeyConstants::montgomery.b is p * 2^32 / (whole A * whole B / b_j).
void FillToB(const Bases& bases, WideTables& tables) {
  for (size_t j = 0; j < bases.b.size(); ++j) {
    const WordField b(bases.b[j]);
    const uint32_t to_own =
        b.Times(b.Times(b.Product(bases.whole_a), b.Product(bases.whole_b)), b.Words(1));
    const std::vector<uint32_t> cofactors =
        b.Cofactors(bases.a, b.Times(to_own, b.Power(bases.Scale(b), 2)));
    for (size_t i = 0; i < bases.a.size(); ++i) tables.to_b[i][j] = cofactors[i];
  }
}

void FillToA(const Bases& bases, WideTables& tables) {
  const auto residues = static_cast<int>(bases.a.size());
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
        TileWord(tables.to_a, 1 + residues / 4, source, target, byte) = bytes.word[byte];
      }
    }
  };
  for (int lane = 0; lane < 4; ++lane) {
    fill_target(lane, [&](int source, uint64_t f) {
      return static_cast<uint32_t>((f << 24) / bases.b[source]);
    });
  }
  for (int i = 0; i < residues; ++i) {
    const WordField a(bases.a[i]);
    const std::vector<uint32_t> cofactors = a.Cofactors(bases.b, a.Words(1));
    fill_target(4 + i, [&](int source, uint32_t f) { return a.Times(f, cofactors[source]); });
  }
}

}  // namespace

void FillWideTables(int size, Primes whole_a, Primes whole_b, Tables& tables) {
  const auto residues = static_cast<size_t>(kWideParameters[size].residues);
  const Bases bases = {whole_a, whole_b, whole_a.first(residues), whole_b.first(residues)};
  for (size_t i = 0; i < residues; ++i) FillResidue(bases, i, tables.wide);
  for (size_t i = 0; i < whole_a.size(); ++i) {
    const WordField a(whole_a[i]);
    const WordField b(whole_b[i]);
    const Residue unit = tables.by_residue[i].unit;
    tables.wide.factors[i].a = {i < residues ? 0 : a.Times(a.Product(bases.a), unit.a),
                                b.Times(b.Product(bases.a), unit.b)};
  }
  FillToB(bases, tables.wide);
  FillToA(bases, tables.wide);
}

}  // namespace gpussl::rsa
