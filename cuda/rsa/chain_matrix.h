// The matrix of chain.h, which each block makes in its registers.
//
// Let k_i be the number below m_i that makes (M mod p) + k_i * p a multiple of m_i. The quotient is
// below p and congruent to M / m_i, so it is c_i. Modulo another prime m_j,
//
//     c_i = p * (k_i - k_j) / m_i    and    p - (M mod p) = p * (1 + k_j).
//
// So a key needs three words for each residue: p, k_j and c_j. No matrix is ever stored.
//
// Secret: the key's words and the entries. They choose no branch or address.
#pragma once

#include <cstdint>

#include "cuda/rsa/latency_layout.h"
#include "cuda/rsa/residue.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::rsa {

// U in the bounds. It exceeds every prime, so Reduce(t) < U + t / (4 U).
inline constexpr uint32_t kLatencyUnit = 1 << kLatencyBits;

// Entry returns difference * own * inverse / 2^64. The first is below 2 U and the others below U.
// So the first product is below 1.5 U, and the result below 1.375 U.
GPUSSL_DEVICE uint32_t Entry(uint32_t difference, uint32_t own, uint32_t inverse, Prime prime) {
  const uint32_t entry = Reduce(Mad(Reduce(Mad(difference, own), prime), inverse), prime);
  GPUSSL_ASSERT_BELOW(entry, kLatencyUnit / 8 * 11);
  return entry;
}

// One thread's part of the matrix.
template <typename L>
struct ChainMatrix {
  // Above 128 residues, a step's sums fit their words only if byte 1 of each entry is limited.
  // Every prime has 1 and 0 for its bits 15 and 14. So adding it to each entry whose bit 15 is set
  // leaves that byte at most 191, and the entry below 2.375 U.
  static constexpr bool kLimited = L::kResidues > 128;
  static constexpr uint32_t kMostOfByte1 = kLimited ? 191 : 255;
  static constexpr uint32_t kMostOfByte3 = kLimited ? 151 : 87;

  // TileOf takes 0 for a group's low halves, and 1 for its high halves. The short group is first,
  // since every word waits for the excess.
  GPUSSL_DEVICE static constexpr int TileOf(int group, int half) {
    return L::kTiles - 1 - 2 * group - half;
  }

  GPUSSL_DEVICE ChainMatrix(int thread, const LatencyTables& tables, const LatencyHalf& key) {
    GPUSSL_UNROLL
    for (int group = 0; group <= L::kShort; ++group) MakeRow(thread, tables, key, group);
  }

  simt::LeftFragment tiles[L::kTiles][L::kSteps];

 private:
  GPUSSL_DEVICE void MakeRow(int thread, const LatencyTables& tables, const LatencyHalf& key,
                             int group) {
    const int j = SlotMap(L::kTiles).OfRow(thread, group);
    const int row = thread % simt::kWarp / 4;
    const bool has_counts = group == L::kShort && row >= SlotMap::kCountsRow;
    const Prime prime = tables.by_slot[j].prime;
    const uint32_t own = key.own[j];
    const uint32_t minus_quotient = prime.value - key.quotients[j / 4].word[j % 4];
    const uint32_t diagonal = key.diagonal[j];

    GPUSSL_UNROLL
    for (int word = 0; word < L::kWords; ++word) {
      const int first = SlotMap::OfColumns(thread, word);
      const bool near_diagonal = word / 2 == (group == 4 ? kLatencyWarps : 0);
      const simt::Quad quotients = key.quotients[first / 4];
      simt::Quad entries = tables.inverses[group][word][thread];
      GPUSSL_UNROLL
      for (int i = 0; i < 4; ++i) {
        uint32_t entry = Entry(quotients.word[i] + minus_quotient, own, entries.word[i], prime);
        if (near_diagonal) entry = first + i == j ? diagonal : entry;
        if constexpr (kLimited) entry += (entry >> 15 & 1) * prime.value;
        GPUSSL_ASSERT_BELOW(entry >> 8 & 0xff, kMostOfByte1 + 1);
        GPUSSL_ASSERT_BELOW(entry >> 24, kMostOfByte3 + 1);
        entries.word[i] = has_counts ? entries.word[i] : entry;
      }
      Place(group, word, row, simt::TransposeBytes(entries));
    }
  }

  GPUSSL_DEVICE void Place(int group, int word, int row, const simt::Quad& bytes) {
    GPUSSL_UNROLL
    for (int byte = 0; byte < 2; ++byte) {
      const int at = word % 2 * 2 + byte;
      const uint32_t low = bytes.word[byte];
      const uint32_t high = bytes.word[byte + 2];
      if (group == L::kShort) {
        tiles[TileOf(group, 0)][word / 2].word[at] = row % 2 != 0 ? high : low;
      } else {
        tiles[TileOf(group, 0)][word / 2].word[at] = low;
        tiles[TileOf(group, 1)][word / 2].word[at] = high;
      }
    }
  }
};

}  // namespace gpussl::rsa
