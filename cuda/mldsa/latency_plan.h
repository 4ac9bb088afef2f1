// ML-DSA's plan for latency: a block makes one attempt, and a request's attempts run side by side.
//
// A block has a warp for each row of A, and spreads each Keccak state over 25 lanes. The last of a
// request's blocks to end takes the first attempt that was accepted, so no block waits for another,
// and the bytes are the standard's. If all were rejected, it goes on alone. A block that starts
// after an earlier attempt was accepted skips its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/mldsa/attempt.h"
#include "cuda/mldsa/checker.h"
#include "cuda/simt/wipe.h"

namespace gpussl::mldsa {

// An attempt is accepted once in 3.9 to 5.1, so under one request in 1,000 needs more than these.
inline constexpr int kSideBySide = 32;

// Where the blocks of a request meet, in the workspace. Bit i is for attempt i.
template <typename S>
struct alignas(128) Race {
  uint32_t arrived;
  uint32_t accepted;
  uint32_t passed;  // These have left their signatures.
  alignas(128) Signature<S> signatures[kSideBySide];
};

template <typename S>
struct LatencyMemory {
  Twiddles twiddles;
  Exchange exchanges[S::kRows];
  StoredPoly columns[S::kColumns];  // y and later z, transformed.
  Signature<S> signature;
  Request requests[kReaders];
  Mask masks[S::kColumns];
  Commitment<S> w1;
  uint64_t seeds[kReaders][kMaskSeedWords];
  uint64_t digests[kReaders][S::kDigestBytes / 8];
  uint64_t squeezed[kReaders][kRate];
  Challenge challenges[kReaders];
  uint32_t weights[S::kRows];
  uint32_t is_last, accepted, passed;
};

template <typename S, typename Group>
class LatencyBlock {
 public:
  static constexpr int kThreads = simt::kWarp * S::kRows;

  // The first attempts of all requests come first. The shuffle shows the compiler that a warp's
  // lanes branch alike on their row.
  GPUSSL_DEVICE LatencyBlock(Group& group, const SigningArguments& arguments,
                             LatencyMemory<S>& memory)
      : group_(group),
        arguments_(arguments),
        memory_(memory),
        task_(group.block() % arguments.count),
        place_(group.block() / arguments.count),
        row_(static_cast<int>(group.Shuffle(group.thread() / simt::kWarp, 0))),
        fault_(FaultOf(arguments, task_)),
        race_(static_cast<Race<S>*>(arguments.workspace)[task_]),
        ring_(group, memory.exchanges[row_], memory.twiddles) {}

  GPUSSL_DEVICE void Run() {
    const uint32_t seen = group_.thread() == 0 ? simt::Reveal(simt::HasArrived(race_.accepted)) : 0;
    const bool is_beaten = group_.AnyInBlock((seen & ~(~0U << place_)) != 0);
    if (!is_beaten) Prepare();

    // A beaten block finds an accepted attempt when it arrives, so it never goes on alone.
    Standing standing = {};
    int attempt = place_;
    do {
      if (!is_beaten && Attempt(attempt)) {
        standing = {.accepted = 1U << place_, .passed = Check() ? 1U << place_ : 0};
        if (standing.passed != 0) {
          Copy(race_.signatures[place_], memory_.signature, group_.thread(), kThreads);
        }
      }
      if (attempt < kSideBySide && !Arrive(standing)) return;
      attempt = attempt < kSideBySide ? kSideBySide : attempt + 1;
    } while (standing.accepted == 0 && attempt < MostAttempts(fault_));
    Release(standing);
  }

 private:
  struct Standing {
    uint32_t accepted, passed;
  };

  GPUSSL_DEVICE void Prepare() {
    const int lane = ring_.lane();
    if (row_ != 0) {
      Copy(memory_.twiddles, kTwiddles, group_.thread() - simt::kWarp, kThreads - simt::kWarp);
    } else if (lane < kRequestQuads) {
      ReadQuad(memory_.requests, arguments_, task_, lane);
    }
    group_.Barrier();
    if (row_ < kReaders) {
      const Request& request = memory_.requests[row_];
      const uint64_t word = PermuteAcross(group_, SeedInput(lane, KeyOf<S>(request), request));
      if (lane < kMaskSeedWords) memory_.seeds[row_][lane] = word;
    }
    group_.Barrier();
  }

  // MakeMask is for the warp of a column.
  GPUSSL_DEVICE void MakeMask(int reader, int attempt) {
    const int lane = ring_.lane();
    uint64_t word = MaskInput<S>(lane, memory_.seeds[reader][lane % kMaskSeedWords], attempt, row_);
    GPUSSL_NO_UNROLL
    for (int block = 0; block < kMaskBlocks; ++block) {
      word = PermuteAcross(group_, word);
      if (lane < kRate) memory_.masks[row_].word[block * kRate + lane] = word;
    }
    group_.WarpBarrier();
  }

  // Hash makes a reader's digest and challenge, with one warp.
  GPUSSL_DEVICE void Hash(int reader) {
    constexpr int kDigestWords = S::kDigestBytes / 8;
    const int lane = ring_.lane();
    uint64_t word = 0;
    GPUSSL_NO_UNROLL
    for (int block = 0; block < kTextBlocks<S>; ++block) {
      if (lane < kRate) word ^= DigestInput(block, lane, memory_.requests[reader], memory_.w1);
      word = PermuteAcross(group_, word);
    }
    if (lane < kDigestWords) memory_.digests[reader][lane] = word;
    auto* const zeros = reinterpret_cast<uint32_t*>(memory_.challenges[reader].at);
    zeros[lane] = zeros[simt::kWarp + lane] = 0;

    word = PermuteAcross(group_, Padded(lane, word, kDigestWords));
    Ball<S> ball(memory_.challenges[reader]);  // Only the first lane's is used.
    ball.TakeSigns(word);
    for (int i = Ball<S>::FirstWord(fault_);; i = 0) {
      if (lane < kRate) memory_.squeezed[reader][lane] = word;
      group_.WarpBarrier();
      GPUSSL_NO_UNROLL
      for (; lane == 0 && i < kRate && !ball.full(); ++i) ball.Take(memory_.squeezed[reader][i]);
      group_.WarpBarrier();
      if (group_.Ballot(ball.full()) != 0) return;
      word = PermuteAcross(group_, word);
    }
  }

  // Attempt returns whether it was accepted. The signature is then in shared memory, with the
  // check's digest and challenge.
  GPUSSL_DEVICE bool Attempt(int attempt) {
    GPUSSL_NO_UNROLL
    for (int reader = kSigner;; reader = kChecker) {
      const Signer<S, Group> signer(ring_, KeyOf<S>(memory_.requests[reader]),
                                    reader == kSigner ? fault_ : Fault::kNone);
      Poly y = {};
      if (row_ < S::kColumns) {
        MakeMask(reader, attempt);
        y = signer.ReadMask(memory_.masks[row_]);
        ring_.Store(memory_.columns[row_], signer.TransformMask(y));
      }
      group_.Barrier();
      Poly y_hat[S::kColumns];
      GPUSSL_UNROLL
      for (int i = 0; i < S::kColumns; ++i) y_hat[i] = ring_.Load(memory_.columns[i]);
      const Poly w = signer.Commit(row_, y_hat, memory_.w1);
      group_.Barrier();
      if (row_ < kReaders) Hash(row_);
      group_.Barrier();
      if (reader == kChecker) return true;
      if (!Respond(signer, y, w)) return false;
      if (!CommitsAgain(memory_.requests[kChecker])) return true;
    }
  }

  GPUSSL_DEVICE bool Respond(const Signer<S, Group>& signer, const Poly& y, const Poly& w) {
    const Poly c_hat = signer.TransformChallenge(memory_.challenges[kSigner]);
    const Poly product = signer.Product(row_, c_hat);
    if (AnyRevealed(signer.TooLarge(y, w, product))) return false;

    uint32_t weight = 0;
    const uint32_t hints = signer.Hints(row_, c_hat, w, product, weight);
    weight = group_.Sum(weight);
    if (ring_.lane() == 0) memory_.weights[row_] = weight;
    group_.Barrier();
    uint32_t earlier = 0;
    uint32_t total = 0;
    GPUSSL_UNROLL
    for (int i = 0; i < S::kRows; ++i) {
      if (i == row_) earlier = total;
      total += memory_.weights[i];
    }
    if (simt::Reveal(static_cast<uint32_t>(total > S::kOmega)) != 0) return false;

    Signature<S>& signature = memory_.signature;
    const int count = signer.WriteHints(signature, row_, hints, simt::Reveal(earlier));
    if (row_ < S::kColumns) signer.WriteZ(signature, row_, y, product);
    if (row_ == S::kRows - 1) signer.WriteRest(signature, memory_.digests[kSigner], count);
    group_.Barrier();
    return true;
  }

  GPUSSL_DEVICE bool Check() {
    Checker<S, Group> checker(ring_, KeyOf<S>(memory_.requests[kChecker]), memory_.signature);
    checker.CheckDigest(memory_.digests[kChecker]);
    if (row_ < S::kColumns) ring_.Store(memory_.columns[row_], checker.CheckZ(row_));
    Poly z_and_c[S::kColumns + 1];
    z_and_c[S::kColumns] = ring_.Forward(memory_.challenges[kChecker].ShareOf(ring_.lane()));
    group_.Barrier();
    GPUSSL_UNROLL
    for (int i = 0; i < S::kColumns; ++i) z_and_c[i] = ring_.Load(memory_.columns[i]);
    checker.CheckRow(row_, z_and_c, memory_.w1);
    const bool is_wrong = AnyRevealed(checker.found_wrong());
    if (is_wrong) simt::ExcuseBounds();
    return !is_wrong;
  }

  GPUSSL_DEVICE bool AnyRevealed(bool vote) { return simt::Declassify(group_.AnyInBlock(vote)); }

  // Arrive adds this block's standing to the race. In the last block to do so it returns true, and
  // leaves that of them all.
  GPUSSL_DEVICE bool Arrive(Standing& standing) {
    group_.Barrier();
    if (group_.thread() == 0) {
      if (standing.accepted != 0) simt::SetBits(race_.accepted, standing.accepted);
      if (standing.passed != 0) simt::SetBits(race_.passed, standing.passed);
      const auto before = static_cast<int>(simt::Reveal(simt::Arrive(race_.arrived)));
      memory_.is_last = static_cast<uint32_t>(before == kSideBySide - 1);
      if (before == kSideBySide - 1) {
        memory_.accepted = simt::LoadAfresh(race_.accepted);
        memory_.passed = simt::LoadAfresh(race_.passed);
        race_.arrived = race_.accepted = race_.passed = 0;
      }
    }
    group_.Barrier();
    if (simt::Reveal(memory_.is_last) == 0) return false;
    standing = {simt::Reveal(memory_.accepted), simt::Reveal(memory_.passed)};
    return true;
  }

  GPUSSL_DEVICE void Release(Standing standing) {
    constexpr int kQuads = sizeof(Signature<S>) / sizeof(simt::Quad);
    const uint32_t winner = standing.accepted & (0 - standing.accepted) & standing.passed;
    group_.Barrier();
    if (winner != 0) {
      const auto* const from =
          reinterpret_cast<const simt::Quad*>(&race_.signatures[simt::NthOne(winner)]);
      auto* const to = reinterpret_cast<simt::Quad*>(&OutputOf<S>(arguments_, task_));
      for (int i = group_.thread(); i < kQuads; i += kThreads) to[i] = simt::LoadOnce(from[i]);
    }
    group_.Barrier();
    if (group_.thread() == 0) {
      simt::PublishToHost(arguments_.verdicts[task_], winner != 0 ? kTaskPassed : kTaskFailedCheck);
    }
    GPUSSL_NO_UNROLL
    for (uint32_t left = standing.passed; left != 0; left &= left - 1) {
      Clear(race_.signatures[simt::NthOne(left)], group_.thread(), kThreads);
    }
  }

  Group& group_;
  const SigningArguments& arguments_;
  LatencyMemory<S>& memory_;
  const int task_;
  const int place_;  // Among the blocks of its request.
  const int row_;
  const Fault fault_;
  Race<S>& race_;
  const Ring<Group> ring_;
};

template <typename S>
struct LatencyKernel {
  using Memory = LatencyMemory<S>;
  static constexpr int kThreads = simt::kWarp * S::kRows;
  static constexpr int kResidentBlocks = 20 / S::kRows;  // With more, registers would spill.
  static constexpr int Blocks(int tasks) { return tasks * kSideBySide; }
  static constexpr size_t WorkspaceBytes(int tasks) { return tasks * sizeof(Race<S>); }

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const SigningArguments& arguments, Memory& memory) {
    LatencyBlock<S, Group>(group, arguments, memory).Run();
    simt::WipeShared(group, memory, kThreads);
  }
};

}  // namespace gpussl::mldsa
