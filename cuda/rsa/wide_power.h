// The wide plan's exponentiation. Its arithmetic, bounds and results are those of Multiplier.
//
// Secret: the numbers, the exponents and the keys' constants. They choose no branch or address.
// Public: the length of the exponents.
#pragma once

#include <cstdint>

#include "cuda/rsa/multiplier.h"
#include "cuda/rsa/wide_layout.h"

namespace gpussl::rsa {

// WidePower is one thread's part in the exponentiations of its warp.
template <typename S, typename Group>
class WidePower {
 public:
  using W = WideShape<S>;

  GPUSSL_DEVICE WidePower(Group& group, const Arguments& arguments,
                          typename W::Constants& constants)
      : group_(group), arguments_(arguments), constants_(constants) {}

  // Every thread of the block must make this call.
  GPUSSL_DEVICE void Run() {
    LoadConstants();
    const int thread = group_.block() * W::kThreads + group_.thread();
    if (thread / simt::kProductThreads * simt::kProductThreads / 4 >= arguments_.count) return;
    // Threads past the last job repeat it, and store nothing.
    const bool has_job = thread / 4 < arguments_.count;
    const int job = has_job ? thread / 4 : arguments_.count - 1;
    const KeyImage& key = arguments_.keys[simt::LoadPublic(arguments_.jobs[job].key)];
    ResiduePair* const table = &W::At(arguments_, job, 0, ResidueAt(0));
    ForEach([&](int i, int h) { key_[i].half[h] = key.channels[ResidueAt(i)][h].montgomery; });

    int bit = (32 * arguments_.exponent_limbs - 1) / W::kWindowBits * W::kWindowBits;
    Scan(table, key, bit, [&](int i, int h, Residue power) { x_[i].half[h] = power; });
    // One loop has both kinds of step, so that the reduction's code stands once.
    GPUSSL_NO_UNROLL
    for (int squarings = 0; bit > 0;) {
      if (squarings++ < W::kWindowBits) {
        ForEach([&](int i, int h) { Times(i, h, x_[i].half[h]); });
      } else {
        squarings = 0;
        bit -= W::kWindowBits;
        Scan(table, key, bit, [&](int i, int h, Residue power) { Times(i, h, power); });
      }
      DivideByA();
    }
    if (!has_job) return;
    GPUSSL_UNROLL
    for (int i = 0; i < W::kShare; ++i) table[i * simt::kWarp] = x_[i];
  }

 private:
  // One base's words of both halves, as a product's left operand.
  using Rows = simt::LeftFragment[W::kSteps];

  GPUSSL_DEVICE static uint32_t& WordOf(Rows& rows, int i, int h) {
    return rows[i / 2].word[i % 2 * 2 + h];
  }
  GPUSSL_DEVICE int ResidueAt(int i) const { return 4 * i + group_.thread() % 4; }
  GPUSSL_DEVICE const Channel& channel(int i) const { return constants_.channels[ResidueAt(i)]; }

  template <typename Visit>
  GPUSSL_DEVICE static void ForEach(const Visit& visit) {
    GPUSSL_UNROLL
    for (int i = 0; i < 2 * W::kShare; ++i) visit(i / 2, i % 2);
  }

  GPUSSL_DEVICE void LoadConstants() {
    using Piece = simt::LeftFragment;
    constexpr int kPieces = sizeof(constants_.matrices) / sizeof(Piece);
    for (int i = group_.thread(); i < kPieces; i += W::kThreads) {
      reinterpret_cast<Piece*>(constants_.matrices)[i] =
          reinterpret_cast<const Piece*>(arguments_.matrices)[i];
    }
    if (const int i = group_.thread(); i < S::kResidues) {
      constants_.channels[i] = arguments_.tables->channels[i];
    }
    simt::ShareTiles(group_);
  }

  // Scan reads the whole table, and visits the power that each half's window at `bit` names.
  template <typename Visit>
  GPUSSL_DEVICE static void Scan(const ResiduePair* table, const KeyImage& key, int bit,
                                 const Visit& visit) {
    const int limb = bit / 32;
    uint32_t digit[2];
    GPUSSL_UNROLL
    for (int h = 0; h < 2; ++h) {
      const bool straddles = 32 % W::kWindowBits != 0 && limb + 1 < kMaxPrimeLimbs;
      const uint32_t above = straddles ? key.exponent[h][limb + 1] : 0;
      digit[h] = simt::FunnelRight(key.exponent[h][limb], above, bit) % W::kEntries;
    }
    GPUSSL_UNROLL
    for (int i = 0; i < W::kShare; ++i) {
      ResiduePair power = simt::LoadOnce(table[i * simt::kWarp]);
      GPUSSL_UNROLL
      for (uint32_t entry = 1; entry < W::kEntries; ++entry) {
        const ResiduePair other = simt::LoadOnce(table[(entry * W::kShare + i) * simt::kWarp]);
        power = {{SelectIfEqual(digit[0], entry, other.half[0], power.half[0]),
                  SelectIfEqual(digit[1], entry, other.half[1], power.half[1])}};
      }
      visit(i, 0, power.half[0]);
      visit(i, 1, power.half[1]);
    }
  }

  GPUSSL_DEVICE void Times(int i, int h, Residue y) {
    Residue& x = x_[i].half[h];
    x = {Reduce(Mad(x.a, y.a), channel(i).a), Reduce(Mad(x.b, y.b), channel(i).b)};
  }

  // DivideByA completes the Montgomery product that Times began.
  GPUSSL_DEVICE void DivideByA() {
    Rows rows;
    ForEach([&](int i, int h) {
      WordOf(rows, i, h) = Reduce(Mad(x_[i].half[h].a, key_[i].half[h].a), channel(i).a);
    });
    Extend(constants_.matrices[0], rows, [&](int i, int h, uint64_t quotient) {
      const Prime b = channel(i).b;
      const uint64_t product = Mad(x_[i].half[h].b, channel(i).product_scale);
      x_[i].half[h].b = Reduce(Mad(Reduce(quotient, b), key_[i].half[h].b, product), b);
    });

    uint32_t excess[2] = {};
    ForEach([&](int i, int h) {
      WordOf(rows, i, h) = x_[i].half[h].b;
      excess[h] += x_[i].half[h].b >> 16;
    });
    const int lane = group_.thread() % simt::kWarp;
    GPUSSL_UNROLL
    for (uint32_t& sum : excess) {
      sum += group_.Shuffle(sum, lane ^ 1);
      sum = ExcessOf<S>(sum + group_.Shuffle(sum, lane ^ 2));
    }
    Extend(constants_.matrices[1], rows, [&](int i, int h, uint64_t sum) {
      x_[i].half[h].a = Reduce(Mad(excess[h], channel(i).minus_b, sum), channel(i).a);
    });
  }

  // Extend visits `rows` times `matrix` for each of this thread's residues: a sum below 2^46. The
  // words are below 2^30, so their bytes sum to at most 3 * 255 + 63. An entry's top byte is below
  // 32.
  template <typename Visit>
  GPUSSL_DEVICE void Extend(const simt::RightTile* matrix, const Rows& rows, const Visit& visit) {
    static_assert(uint64_t{S::kResidues} * 828 * (255 + 256 * 255) < uint64_t{1} << 32);
    static_assert(S::kResidues * 828 * (255 + 256 * 31) < 1 << 30);
    GPUSSL_UNROLL
    for (int first = 0; first < W::kShare; first += W::kChunk) {
      simt::SumFragment sums[2 * W::kChunk];
      simt::MultiplyTiles(group_, sums, rows, matrix + 2 * first, W::kTiles);
      GPUSSL_UNROLL
      for (int j = 0; j < 2 * W::kChunk; ++j) {
        const uint32_t* const low = &sums[j / 2 * 2].word[j % 2 * 2];
        const uint32_t* const high = &sums[j / 2 * 2 + 1].word[j % 2 * 2];
        GPUSSL_ASSERT_BELOW(Mad(low[1], 256, low[0]), uint64_t{1} << 32);
        GPUSSL_ASSERT_BELOW(Mad(high[1], 256, high[0]), 1U << 30);
        visit(first + j / 2, j % 2,
              simt::AddShifted16(low[0] + (low[1] << 8), high[0] + (high[1] << 8)));
      }
    }
  }

  Group& group_;
  const Arguments& arguments_;
  typename W::Constants& constants_;
  ResiduePair x_[W::kShare];
  ResiduePair key_[W::kShare];
};

}  // namespace gpussl::rsa
