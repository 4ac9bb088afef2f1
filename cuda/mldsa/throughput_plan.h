// ML-DSA's plan for throughput: a warp works alone on its share of the requests, 32 attempts at
// once.
//
// For Keccak each lane takes one attempt, and for the polynomials the whole warp takes them in
// turn. Up to 32 requests have seats, and in each round the 32 slots are dealt out among them, so
// that a request gets several consecutive attempts when seats are empty. It takes the first that is
// accepted, so the bytes are the standard's.
//
// The warps drift apart, so all the code must share the instruction cache: hence the rolled loops.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/mldsa/attempt.h"
#include "cuda/mldsa/checker.h"
#include "cuda/simt/wipe.h"

namespace gpussl::mldsa {

inline constexpr int kSlots = simt::kWarp;
inline constexpr int kWarpsInBlock = 4;  // They share only the twiddles.

// Several launches fill a GPU together, so one takes no more than these for each multiprocessor.
// With fewer requests than the least share, a warp would waste most of its attempts.
inline constexpr int kMostWarpsEach = 2;
inline constexpr int kLeastShare = 4;

GPUSSL_PORTABLE constexpr int ShareOf(int tasks, int multiprocessors) {
  const int even = (tasks - 1) / (kMostWarpsEach * multiprocessors) + 1;
  return even < kLeastShare ? kLeastShare : even;
}

// MostWarps is for any launch of up to that many tasks.
constexpr int MostWarps(int tasks, int multiprocessors) {
  return std::min((tasks - 1) / kLeastShare + 1, kMostWarpsEach * multiprocessors);
}

// One attempt.
template <typename S>
struct alignas(128) Slot {
  union {
    StoredPoly w[S::kRows];
    Signature<S> signature;  // Once the hints are known.
  };
  Mask masks[S::kColumns];
  Commitment<S> w1;
  uint64_t digest[S::kDigestBytes / 8];
};

// What one warp has of the workspace.
template <typename S>
struct Bench {
  Slot<S> slots[kSlots];
  StoredPoly spare[S::kRows];  // The products of one attempt, or its z, transformed.
  Request seats[kSlots][kReaders];
};

template <typename S>
struct WarpMemory {
  Exchange exchange;
  union {
    uint64_t squeezed[kSlots][kRate];
    StoredPoly y_hat[S::kColumns];
    Challenge challenges[kSlots];
  };
};

template <typename S>
struct ThroughputMemory {
  Twiddles twiddles;
  WarpMemory<S> warps[kWarpsInBlock];
};

template <typename S, typename Group>
class ThroughputWarp {
 public:
  GPUSSL_DEVICE ThroughputWarp(Group& group, const SigningArguments& arguments, int index,
                               int share, WarpMemory<S>& memory, const Twiddles& twiddles)
      : group_(group),
        arguments_(arguments),
        memory_(memory),
        bench_(static_cast<Bench<S>*>(arguments.workspace)[index]),
        ring_(group, memory.exchange, twiddles),
        next_(index * share),
        end_(static_cast<int>(simt::Smaller(next_ + share, arguments.count))) {}

  GPUSSL_DEVICE void Run() {
    do {
      FillSeats();
      Round();
    } while (seated_ != 0 || next_ < end_);
    group_.WarpBarrier();
    Clear(bench_, lane(), simt::kWarp);
  }

 private:
  [[nodiscard]] GPUSSL_DEVICE int lane() const { return ring_.lane(); }
  [[nodiscard]] GPUSSL_DEVICE bool HasOwnBit(uint32_t lanes) const {
    return (lanes >> lane() & 1) != 0;
  }
  [[nodiscard]] GPUSSL_DEVICE int CountBelow(uint32_t lanes) const {
    return simt::CountOnes(lanes & ~(~0U << lane()));
  }
  GPUSSL_DEVICE int ValueIn(int from_lane, int value) {
    return static_cast<int>(group_.Shuffle(value, from_lane));
  }
  GPUSSL_DEVICE bool AnyRevealed(bool vote) {
    return simt::Reveal(static_cast<uint32_t>(group_.Ballot(vote) != 0)) != 0;
  }
  GPUSSL_DEVICE Signer<S, Group> SignerOf(int slot, int reader) {
    const Fault fault = FaultOf(arguments_, ValueIn(slot, slot_task_));
    return {ring_, *simt::AtAddress<KeyImage<S>>(ShuffleWord(group_, slot_key_, slot)),
            reader == kSigner ? fault : Fault::kNone};
  }

  // Neighbouring lanes read neighbouring quads, since the requests may have to cross the bus.
  GPUSSL_DEVICE void FillSeats() {
    const uint32_t empty = ~seated_;
    const auto count = static_cast<int>(simt::Smaller(simt::CountOnes(empty), end_ - next_));
    GPUSSL_NO_UNROLL
    for (int i = lane(); i < count * kRequestQuads; i += simt::kWarp) {
      const int rank = i / kRequestQuads;
      ReadQuad(bench_.seats[simt::NthOne(empty, rank)], arguments_, next_ + rank,
               i % kRequestQuads);
    }
    const bool is_new = HasOwnBit(empty) && CountBelow(empty) < count;
    if (is_new) {
      seat_task_ = next_ + CountBelow(empty);
      seat_tried_ = 0;
    }
    seated_ |= group_.Ballot(is_new);
    next_ += count;
    group_.WarpBarrier();
  }

  GPUSSL_DEVICE void Round() {
    const int seats = simt::CountOnes(seated_);
    slot_seat_ = simt::NthOne(seated_, lane() % seats);
    slot_task_ = ValueIn(slot_seat_, seat_task_);

    uint32_t open = seated_;  // The seats that have no accepted attempt.
    uint32_t passed = 0;      // The seats whose signatures are written.
    uint32_t slots = ~0U;     // Those that are left: all, and then the accepted ones.
    GPUSSL_NO_UNROLL
    for (int reader = kSigner; reader < kReaders && slots != 0; ++reader) {
      group_.WarpBarrier();
      const Request& request = bench_.seats[slot_seat_][reader];
      slot_key_ = simt::RevealAddress(request.key);
      const uint32_t again = group_.Ballot(CommitsAgain(request));
      const uint32_t to_commit = reader == kSigner ? slots : slots & again;
      if (to_commit != 0) MakeMasks(request, ValueIn(slot_seat_, seat_tried_) + lane() / seats);
      GPUSSL_NO_UNROLL
      for (uint32_t left = to_commit; left != 0; left &= left - 1) {
        Commit(simt::NthOne(left), reader);
      }
      group_.WarpBarrier();
      Hash(request);
      group_.WarpBarrier();
      GPUSSL_NO_UNROLL
      for (uint32_t left = slots; left != 0; left &= left - 1) {
        const int slot = simt::NthOne(left);
        const int seat = ValueIn(slot, slot_seat_);
        if (reader == kChecker) {
          if (CheckAndRelease(slot, seat)) passed |= 1U << seat;
        } else if ((open >> seat & 1) != 0 && Respond(slot)) {
          open ^= 1U << seat;
        } else {
          slots ^= 1U << slot;
        }
      }
    }

    group_.WarpBarrier();
    seat_tried_ += (kSlots - 1 - CountBelow(seated_)) / seats + 1;
    const bool stays =
        HasOwnBit(open) && seat_tried_ < MostAttempts(FaultOf(arguments_, seat_task_));
    if (HasOwnBit(seated_) && !stays) {
      simt::PublishToHost(arguments_.verdicts[seat_task_],
                          HasOwnBit(passed) ? kTaskPassed : kTaskFailedCheck);
    }
    seated_ = group_.Ballot(stays);
  }

  // In MakeMasks and Hash, lane i works for slot i.
  GPUSSL_DEVICE void MakeMasks(const Request& request, int attempt) {
    const KeyImage<S>& key = *simt::AtAddress<KeyImage<S>>(slot_key_);
    uint64_t state[kStateWords];
    GPUSSL_UNROLL
    for (int i = 0; i < kStateWords; ++i) state[i] = SeedInput(i, key, request);
    Permute(state);
    uint64_t seed[kMaskSeedWords];
    GPUSSL_UNROLL
    for (int i = 0; i < kMaskSeedWords; ++i) seed[i] = state[i];

    GPUSSL_NO_UNROLL
    for (int column = 0; column < S::kColumns; ++column) {
      GPUSSL_UNROLL
      for (int i = 0; i < kStateWords; ++i) {
        state[i] = MaskInput<S>(i, seed[i % kMaskSeedWords], attempt, column);
      }
      GPUSSL_NO_UNROLL
      for (int block = 0; block < kMaskBlocks; ++block) {
        Permute(state);
        // The words pass through shared memory, so that neighbouring lanes write to one slot.
        GPUSSL_UNROLL
        for (int i = 0; i < kRate; ++i) memory_.squeezed[lane()][i] = state[i];
        group_.WarpBarrier();
        if (lane() < kRate) {
          GPUSSL_UNROLL_BY_8
          for (int slot = 0; slot < kSlots; ++slot) {
            bench_.slots[slot].masks[column].word[block * kRate + lane()] =
                memory_.squeezed[slot][lane()];
          }
        }
        group_.WarpBarrier();
      }
    }
  }

  GPUSSL_DEVICE void Hash(const Request& request) {
    constexpr int kDigestWords = S::kDigestBytes / 8;
    Slot<S>& slot = bench_.slots[lane()];
    uint64_t state[kStateWords] = {};
    GPUSSL_NO_UNROLL
    for (int block = 0; block < kTextBlocks<S>; ++block) {
      GPUSSL_UNROLL
      for (int i = 0; i < kRate; ++i) state[i] ^= DigestInput(block, i, request, slot.w1);
      Permute(state);
    }
    GPUSSL_UNROLL
    for (int i = 0; i < kStateWords; ++i) {
      if (i < kDigestWords) slot.digest[i] = state[i];
      state[i] = Padded(i, state[i], kDigestWords);
    }
    Challenge& c = memory_.challenges[lane()];
    GPUSSL_UNROLL_BY_8
    for (int i = 0; i < kDegree / 4; ++i) reinterpret_cast<uint32_t*>(c.at)[i] = 0;

    Ball<S> ball(c);
    for (int first = Ball<S>::FirstWord(FaultOf(arguments_, slot_task_)); !ball.full(); first = 0) {
      Permute(state);
      if (first != 0) ball.TakeSigns(state[0]);
      // An index would put the state in memory, so the words go round, and end where they began.
      GPUSSL_NO_UNROLL
      for (int i = 0; i < kRate && !ball.full(); ++i) {
        const uint64_t word = state[0];
        if (i >= first) ball.Take(word);
        GPUSSL_UNROLL
        for (int j = 1; j < kRate; ++j) state[j - 1] = state[j];
        state[kRate - 1] = word;
      }
    }
  }

  // The rest take the whole warp.
  GPUSSL_DEVICE void Commit(int index, int reader) {
    const Signer<S, Group> signer = SignerOf(index, reader);
    Slot<S>& slot = bench_.slots[index];
    GPUSSL_NO_UNROLL
    for (int i = 0; i < S::kColumns; ++i) {
      ring_.Store(memory_.y_hat[i], signer.TransformMask(signer.ReadMask(slot.masks[i])));
    }
    Poly y_hat[S::kColumns];
    GPUSSL_UNROLL
    for (int i = 0; i < S::kColumns; ++i) y_hat[i] = ring_.Load(memory_.y_hat[i]);
    GPUSSL_NO_UNROLL
    for (int row = 0; row < S::kRows; ++row) {
      const Poly w = signer.Commit(row, y_hat, slot.w1);
      if (reader == kSigner) ring_.Store(slot.w[row], w);
    }
  }

  // Respond returns whether the attempt was accepted. The signature is then in its slot.
  GPUSSL_DEVICE bool Respond(int index) {
    const Signer<S, Group> signer = SignerOf(index, kSigner);
    Slot<S>& slot = bench_.slots[index];
    const Poly c_hat = signer.TransformChallenge(memory_.challenges[index]);
    GPUSSL_NO_UNROLL
    for (int row = 0; row < S::kRows; ++row) {
      const Poly w = ring_.Load(slot.w[row]);
      const Poly y = row < S::kColumns ? signer.ReadMask(slot.masks[row]) : Poly{};
      const Poly product = signer.Product(row, c_hat);
      if (AnyRevealed(signer.TooLarge(y, w, product))) return false;
      ring_.Store(bench_.spare[row], product);
    }
    uint64_t hints = 0;
    uint32_t weight = 0;
    GPUSSL_NO_UNROLL
    for (int row = 0; row < S::kRows; ++row) {
      const Poly w = ring_.Load(slot.w[row]);
      const Poly product = ring_.Load(bench_.spare[row]);
      hints |= uint64_t{signer.Hints(row, c_hat, w, product, weight)} << kHeld * row;
    }
    if (simt::Reveal(static_cast<uint32_t>(group_.Sum(weight) > S::kOmega)) != 0) return false;

    group_.WarpBarrier();
    int count = 0;
    GPUSSL_NO_UNROLL
    for (int row = 0; row < S::kRows; ++row) {
      if (row < S::kColumns) {
        signer.WriteZ(slot.signature, row, signer.ReadMask(slot.masks[row]),
                      ring_.Load(bench_.spare[row]));
      }
      count = signer.WriteHints(slot.signature, row, hints >> kHeld * row & 0xff, count);
    }
    signer.WriteRest(slot.signature, slot.digest, count);
    return true;
  }

  GPUSSL_DEVICE bool CheckAndRelease(int index, int seat) {
    const Slot<S>& slot = bench_.slots[index];
    const KeyImage<S>& key = KeyOf<S>(bench_.seats[seat][kChecker]);
    Checker<S, Group> checker(ring_, key, slot.signature);
    checker.CheckDigest(slot.digest);
    GPUSSL_NO_UNROLL
    for (int i = 0; i < S::kColumns; ++i) ring_.Store(bench_.spare[i], checker.CheckZ(i));
    Poly z_and_c[S::kColumns + 1];
    z_and_c[S::kColumns] = ring_.Forward(memory_.challenges[index].ShareOf(lane()));
    GPUSSL_UNROLL
    for (int i = 0; i < S::kColumns; ++i) z_and_c[i] = ring_.Load(bench_.spare[i]);
    GPUSSL_NO_UNROLL
    for (int row = 0; row < S::kRows; ++row) checker.CheckRow(row, z_and_c, slot.w1);
    if (AnyRevealed(checker.found_wrong())) {
      simt::ExcuseBounds();
      return false;
    }
    Copy(OutputOf<S>(arguments_, ValueIn(index, slot_task_)), slot.signature, lane(), simt::kWarp);
    return true;
  }

  Group& group_;
  const SigningArguments& arguments_;
  WarpMemory<S>& memory_;
  Bench<S>& bench_;
  const Ring<Group> ring_;

  // These are the same in every lane.
  int next_;  // The first request that has had no seat.
  const int end_;
  uint32_t seated_ = 0;

  // Lane i keeps these for seat i, and for slot i.
  int seat_task_ = 0, seat_tried_ = 0;
  int slot_seat_ = 0, slot_task_ = 0;
  uint64_t slot_key_ = 0;
};

template <typename S>
struct ThroughputKernel {
  using Memory = ThroughputMemory<S>;
  static constexpr int kThreads = simt::kWarp * kWarpsInBlock;
  static constexpr int kResidentBlocks = 16 / kWarpsInBlock;
  static constexpr int Blocks(int tasks, int multiprocessors) {
    return (tasks - 1) / (ShareOf(tasks, multiprocessors) * kWarpsInBlock) + 1;
  }
  static constexpr size_t WorkspaceBytes(int tasks, int multiprocessors) {
    return MostWarps(tasks, multiprocessors) * sizeof(Bench<S>);
  }

  // The shuffle shows the compiler that a warp's lanes branch alike.
  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const SigningArguments& arguments, Memory& memory) {
    const auto warp = static_cast<int>(group.Shuffle(group.thread() / simt::kWarp, 0));
    const int index = group.block() * kWarpsInBlock + warp;
    Copy(memory.twiddles, kTwiddles, group.thread(), kThreads);
    group.Barrier();
    const int share = ShareOf(arguments.count, arguments.multiprocessors);
    if (index * share < arguments.count) {
      ThroughputWarp<S, Group>(group, arguments, index, share, memory.warps[warp], memory.twiddles)
          .Run();
    }
    simt::WipeShared(group, memory, kThreads);
  }
};

}  // namespace gpussl::mldsa
