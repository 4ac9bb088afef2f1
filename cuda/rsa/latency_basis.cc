#include "cuda/rsa/latency_basis.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/rsa/word_field.h"

namespace gpussl::rsa {
namespace {

// ChainMatrix needs these two bits of each prime.
bool SuitsMatrix(uint32_t candidate) { return (candidate >> 14 & 3) == 2; }

// RowScale is what the entries of a slot's row carry, besides 2^32.
uint32_t RowScale(int slot) { return SlotMap::IsInEvenGroup(slot) ? 1 << 16 : 1; }

class LatencyBase {
 public:
  explicit LatencyBase(int size)
      : size_(size),
        radix_(kLatencyParameters[size].radix),
        map_(kLatencyParameters[size].tiles),
        primes_(LargestPrimes(kLatencyBits, map_.residues(), 11, 24, SuitsMatrix)) {
    for (int slot = 0; slot < map_.slots(); ++slot) {
      if (map_.IsHole(slot)) continue;
      const uint32_t m = primes_[slots_.size()];
      const WordField field(m);
      counts_[slot] = radix_ == 3 || field.Power(field.Product(primes_), m / 2) == 1 ? 1 : 2;
      slots_.push_back(slot);
    }
  }

  void Fill(Basis& basis) const {
    LatencyTables& tables = basis.tables->latency;
    basis.m_limbs = LimbsOfProduct(primes_);
    for (size_t j = 0; j < primes_.size(); ++j) {
      basis.latency_factors.push_back(FactorsOf(j, tables.by_slot[slots_[j]] = ConstantsOf(j)));
      FillCofactor(j, basis.m_limbs, tables);
      FillReciprocal(j, tables);
    }
    FillInverses(tables);
    std::ranges::fill(tables.minus_m, ~0U);
    MultiplyLimbs(tables.minus_m, primes_);
  }

 private:
  // For primes that are 11 modulo 24, the root that is the scale is a power.
  [[nodiscard]] LatencyConstants ConstantsOf(size_t j) const {
    const uint32_t m = primes_[j];
    const WordField field(m);
    const uint32_t cofactor = field.Product(primes_);
    const uint32_t over_divisor = field.Inverse(field.Times(counts_[slots_[j]], cofactor));
    const uint32_t scale = field.Power(field.Times(field.Words(radix_ - 1), over_divisor),
                                       radix_ == 3 ? (2 * m - 1) / 3 : (m + 1) / 4);
    const uint32_t to_digit =
        field.Times(field.Words(1), field.Inverse(field.Times(scale, cofactor)));

    LatencyConstants constants = {
        .prime = field.prime(),
        .one = scale,
        .limb_scale = field.Times(scale, field.Words(2 * PrimeLimbs(size_) + 1)),
        .powers = {field.Inverse(1 << 16)},
        .to_digit = to_digit,
        .to_share = field.Times(field.Times(to_digit, 1 << kCrtWeightBits), field.Inverse(scale))};
    for (size_t k = 1; k < std::size(constants.powers); ++k) {
      constants.powers[k] = field.Times(constants.powers[k - 1], 1 << 16);
    }
    return constants;
  }

  [[nodiscard]] LatencyFactors FactorsOf(size_t j, const LatencyConstants& constants) const {
    const WordField field(primes_[j]);
    const int slot = slots_[j];
    const uint32_t to_own = field.Times(constants.one, field.Words(1));
    return {.prime = constants.prime,
            .slot = slot,
            .inverse = InverseOfOdd(primes_[j]),
            .one = field.Words(1),
            .to_form = field.Words(PrimeLimbs(size_) + 3),
            .to_own = to_own,
            .to_diagonal = field.Times(to_own, counts_[slot] * RowScale(slot)),
            .to_crt_factor = field.Times(constants.one, field.Power(2, kCrtFactorBits))};
  }

  // The division of M by m_j is exact, so it can go from the lowest limb up.
  void FillCofactor(size_t j, const std::vector<uint32_t>& whole, LatencyTables& tables) const {
    const auto inverse = static_cast<uint32_t>(InverseOfOdd(primes_[j]));
    auto& limbs = tables.cofactors[slots_[j] / 4];
    uint32_t borrow = 0;
    for (size_t i = 0; i < std::min(whole.size(), std::size(limbs)); ++i) {
      const uint32_t limb = (whole[i] - borrow) * inverse;
      limbs[i].word[slots_[j] % 4] = limb;
      borrow = static_cast<uint32_t>(Mad(limb, primes_[j], borrow) >> 32);
    }
  }

  void FillReciprocal(size_t j, LatencyTables& tables) const {
    uint64_t rest = 1;
    for (int i = FractionLimbs(PrimeLimbs(size_)) - 1; i >= 0; --i) {
      rest <<= 32;
      tables.reciprocals[slots_[j] / 4][i].word[slots_[j] % 4] =
          static_cast<uint32_t>(rest / primes_[j]);
      rest %= primes_[j];
    }
  }

  void FillInverses(LatencyTables& tables) const {
    std::vector<std::array<uint32_t, kMaxSlots>> rows(map_.slots());
    for (size_t j = 0; j < primes_.size(); ++j) {
      const WordField field(primes_[j]);
      const uint32_t scale = field.Times(field.Words(2), RowScale(slots_[j]));
      const std::vector<uint32_t> inverses =
          field.Cofactors(primes_, field.Times(scale, field.Inverse(field.Product(primes_))));
      for (size_t i = 0; i < primes_.size(); ++i) {
        rows[slots_[j]][slots_[i]] = field.Times(inverses[i], counts_[slots_[i]]);
      }
    }
    for (int group = 0; group <= map_.short_group(); ++group) {
      for (int thread = 0; thread < kLatencyThreads; ++thread) {
        const int j = map_.OfRow(thread, group);
        const auto& row = map_.IsHole(j) ? counts_ : rows[j];
        for (int word = 0; word < map_.slots() / 16; ++word) {
          std::copy_n(&row[SlotMap::OfColumns(thread, word)], 4,
                      tables.inverses[group][word][thread].word);
        }
      }
    }
  }

  const int size_;
  const int radix_;
  const SlotMap map_;
  const std::vector<uint32_t> primes_;
  std::vector<int> slots_;                       // Of each prime.
  std::array<uint32_t, kMaxSlots> counts_ = {};  // Each n_j, by slot.
};

}  // namespace

void FillLatencyBasis(int size, Basis& basis) { LatencyBase(size).Fill(basis); }

}  // namespace gpussl::rsa
