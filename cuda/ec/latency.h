// The latency plan: a block to each signature.
//
// Four threads scan each window of the table. The block then adds the terms as a tree, with eight
// lanes to an addition and a law that has no exceptions. Last, four warps work side by side: one
// divides X by Z, one divides by k, one derives k again, and one checks that the sum is on the
// curve.
#pragma once

#include <cstdint>

#include "cuda/ec/divide.h"
#include "cuda/ec/signature.h"
#include "cuda/ec/windows.h"
#include "cuda/simt/wipe.h"

namespace gpussl::ec {

template <typename Curve, typename Nonces = HashedNonces>
class LatencyKernel {
  static constexpr int kWords = Curve::kWords;
  using Table = LatencyTable<Curve>;
  using W = typename Table::W;
  using Number = ec::Number<Curve>;
  using Slot = ec::Slot<kWords>;
  using P = Modulo<Curve, kP>;
  using Task = Signature<Curve, Nonces>;

  static constexpr int kLeaves = W::kCount > 32 ? 64 : 32;
  static_assert(W::kCount <= kLeaves);
  static constexpr int kSigner = 2 * simt::kWarp;  // A thread.

 public:
  static constexpr int kThreads = 4 * kLeaves;
  static constexpr int kResidentBlocks = Curve::kLatencyResidentBlocks;
  static constexpr int Blocks(int tasks) { return tasks; }

  struct Memory {
    Slot points[kLeaves][4];  // X, Y, Z and 0, where x = X / Z and y = Y / Z.
    Slot digests[2];          // For the first nonce, and for the signer.
    Slot k, scalar, x, over_k, r, s;
    uint32_t seed[kSeedWords];
  };

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const SigningArguments& arguments, Memory& memory) {
    const Table& table = static_cast<const Tables<Curve>*>(arguments.tables)->latency;
    const int thread = group.thread();
    if (arguments.fault == static_cast<uint32_t>(Fault::kTrap)) return group.Trap();

    // Two threads each read the task for themselves, and so check each other.
    Slot& digest = memory.digests[thread == kSigner ? 1 : 0];
    const TaskHead head =
        thread == 0 || thread == kSigner ? Read(arguments, group.block(), digest) : TaskHead{};
    if (const uint32_t i = thread - simt::kWarp; i < kSeedWords) memory.seed[i] = arguments.seed[i];
    const Task task(arguments, group.block(), head, digest, memory.seed, /*is_first=*/true);
    group.Barrier();
    if (thread == 0) {
      const Number k = task.Damaged(Fault::kNonce, task.Nonce());
      memory.k.Set(k);
      W::Recode(k, memory.scalar);
      task.Damage(Fault::kScalar, memory.scalar.word[1]);
      task.Damage(Fault::kDigest, memory.digests[1].word[1]);
    }
    group.Barrier();
    PlantLeaves(group, table, memory);
    if (thread == 0) task.Damage(Fault::kTerm, memory.points[0][0].word[1]);
    AddLeaves(group, table, memory);

    const Mask passed = MaskOf(!group.AnyInBlock(Finish(group, task, memory) != ~0U));
    if (thread < 2 * kWords) {
      Task::GiveWord(arguments, group.block(), thread, &memory.r, &memory.s, passed);
    }
    simt::WipeShared(group, memory, kThreads);
    group.Barrier();
    if (thread == 0) task.Publish(passed);
  }

 private:
  GPUSSL_DEVICE static TaskHead Read(const SigningArguments& arguments, int task, Slot& digest) {
    simt::Quad quads[Task::kQuads];
    GPUSSL_UNROLL
    for (int i = 0; i < Task::kQuads; ++i) quads[i] = Task::ReadQuad(arguments, task, i);
    GPUSSL_UNROLL
    for (int i = 1; i < Task::kQuads; ++i) Task::PlaceQuad(quads[i], i, digest);
    const TaskHead head = Task::HeadIn(quads[0]);
    Task::Shorten(head, digest);
    return head;
  }

  template <typename Group>
  GPUSSL_DEVICE static void PlantLeaves(Group& group, const Table& table, Memory& memory) {
    const uint32_t thread = group.thread();
    const uint32_t piece = thread % 4;
    const bool is_term = thread / 4 < W::kCount;  // The other leaves are (0, 1, 0), at infinity.
    Slot* const point = memory.points[thread / 4];
    Mask is_negative = 0;
    if (is_term) {
      const Digit digit = W::DigitOf(memory.scalar, thread / 4);
      is_negative = digit.is_negative;
      uint32_t words[W::kPieceWords] = {};
      GPUSSL_UNROLL_BY_8
      for (int pair = 0; pair < W::kEntries / 2; ++pair) {
        GPUSSL_UNROLL
        for (int i = 0; i < kWords / 4; ++i) {
          const simt::Quad quad = table.quads[pair][i][thread];
          GPUSSL_UNROLL
          for (int j = 4 * i; j < 4 * i + 4; ++j) {
            uint32_t& word = words[j % W::kPieceWords];
            word = simt::SelectIfEqual(digit.entry, 2 * pair + j / W::kPieceWords, quad.word[j % 4],
                                       word);
          }
        }
      }
      GPUSSL_UNROLL
      for (int i = 0; i < W::kPieceWords; ++i) {
        point[piece / 2].word[piece % 2 * W::kPieceWords + i] = words[i];
      }
    }
    group.WarpBarrier();
    Number x = Pick(MaskOf(piece == (is_term ? 2 : 1)), P::One(), Number{});
    if (is_term && piece < 2) x = point[piece].Get();
    point[piece].Set(P::NegateIf(is_negative & MaskOf(piece == 1), x));
  }

  // AddLeaves leaves the sum in the first point, and ends with a barrier.
  template <typename Group>
  GPUSSL_DEVICE static void AddLeaves(Group& group, const Table& table, Memory& memory) {
    const int pair = group.thread() / 8;
    const int lane = group.thread() % 8;
    const Number factor = table.factors[lane];
    GPUSSL_NO_UNROLL
    for (int pairs = kLeaves / 2; pairs > 0; pairs /= 2) {
      group.Barrier();
      if (pair / 4 * 4 >= pairs) continue;  // A whole warp rests.
      const Number sum = Sum(group, memory.points[pair], memory.points[pair + pairs], factor);
      group.WarpBarrier();
      if (pair < pairs && lane < 3) memory.points[pair][lane].Set(sum);
    }
    group.Barrier();
  }

  // Sum returns X, Y and Z of p + q in the first three of eight lanes. A whole warp calls it. It is
  // Renes, Costello and Batina's complete law. With xx = X1 * X2, xy = X1 * Y2 + X2 * Y1 and so on:
  //
  //     A = yy + 3 xz - 3b zz      C = 3b xz - 9 zz - 3 xx
  //     B = yy - 3 xz + 3b zz      D = 3 zz - 3 xx
  //     X = xy A - yz C      Y = B A - D C      Z = yz B - xy D
  //
  // A hexadecimal number here has a digit for each lane, from the left. The last lane holds 0, and
  // the factors are 3, 3b, 3b, 3, -9, 3, 1 and 0.
  template <typename Group>
  GPUSSL_DEVICE static Number Sum(Group& group, const Slot* p, const Slot* q,
                                  const Number& factor) {
    const uint32_t thread = group.thread();
    const auto own = [&](uint32_t digits) { return digits >> (28 - thread % 8 * 4) & 7; };
    const auto from = [&](const Number& x, uint32_t lanes) {
      return Shuffle(group, x, static_cast<int>((thread & 24) | own(lanes)));
    };
    const uint32_t i = own(0x01200133);
    const uint32_t j = own(0x33321233);
    Number t = P::MultiplyInline(P::Add(p[i].Get(), p[j].Get()), P::Add(q[i].Get(), q[j].Get()));
    // xx, yy, zz, xz, xy, yz, 0, 0
    t = P::Subtract(P::Subtract(t, from(t, 0x77700177)), from(t, 0x77721277));
    // 3 xz, 3b zz, 3b xz, 3 xx, -9 zz, 3 zz, yy, 0
    Number u = P::MultiplyInline(from(t, 0x32302217), factor);
    u = P::Subtract(P::Add(from(u, 0x66257777), from(u, 0x01477777)), from(u, 0x10337777));
    // A, B, C, D, xy, yz, 0, 0
    u = Pick(MaskOf((thread & 4) != 0), t, u);
    t = P::MultiplyInline(from(u, 0x41553477), from(u, 0x00122377));
    return P::Subtract(t, from(t, 0x34577777));
  }

  // Finish sets r and s, and returns whether this thread's part of the check has passed.
  template <typename Group>
  GPUSSL_DEVICE static Mask Finish(Group& group, const Task& task, Memory& memory) {
    const int thread = group.thread();
    const Slot* const sum = memory.points[0];
    Number k = {};
    Mask passed = ~0U;
    if (thread < simt::kWarp) {
      const Number x = Divide<Curve, kP>(group, sum[0].Get(), sum[2].Get());
      if (thread == 0) memory.x.Set(task.Damaged(Fault::kDivisionByZ, x));
    } else if (thread < kSigner) {
      const Number over_k = Divide<Curve, kN>(group, Modulo<Curve, kN>::One(), memory.k.Get());
      if (thread == simt::kWarp) memory.over_k.Set(task.Damaged(Fault::kDivisionByNonce, over_k));
    } else if (thread == kSigner) {
      k = task.Nonce();
      passed = W::IsRecoded(k, memory.scalar);
    } else if (thread == kSigner + simt::kWarp) {
      const Number left = P::Multiply(P::Multiply(sum[1].Get(), sum[1].Get()), sum[2].Get());
      passed = Task::IsOnCurve(left, sum[0].Get(), sum[2].Get());
    }
    group.Barrier();
    if (thread == 0) {
      passed = Task::IsQuotient(memory.x.GetAfresh(), sum[0].GetAfresh(), sum[2].GetAfresh());
    } else if (thread == kSigner) {
      task.Sign(memory.x.Get(), memory.over_k.Get(), memory.r, memory.s);
      passed &= task.Holds(k, memory.x.GetAfresh(), memory.r, memory.s);
    }
    return simt::Declassify(passed);
  }
};

}  // namespace gpussl::ec
